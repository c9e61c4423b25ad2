"""Real sockets and real trainings for the lab's tests."""

import asyncio
import functools
import json
import math
import sqlite3
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing

import gymnasium
import zmq

from sojourn.lab.client import Client
from sojourn.lab.router import Router
from sojourn.lab.server import LabServer
from sojourn.training.callbacks import TimedCallback
from sojourn.training.config import TrainingConfig
from sojourn.training.loop import TrainingLoop

PATIENCE = 90  # seconds before a test that hangs fails; none that passes waits for it
ANY_PORT = "tcp://127.0.0.1:0"


class Errands(gymnasium.Env):
    """Three actions of three lengths. It sleeps, so that a training which waits costs little."""

    metadata = {"render_modes": ["ansi"], "render_fps": 4}  # noqa: RUF012
    observation_space = gymnasium.spaces.Discrete(4)
    action_space = gymnasium.spaces.Discrete(3)

    def __init__(self, render_mode=None, picture="errand {}"):
        self.render_mode, self.picture = render_mode, picture

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.done = 0
        return 0, {}

    def step(self, action):
        time.sleep(0.002)
        self.done += 1
        reward = self.np_random.random()
        return self.done, reward, self.done == 3, False, {"duration": 1.0 + 2 * action}

    def render(self):
        return self.picture.format(self.done)


def until(condition, *clients):
    deadline = time.monotonic() + PATIENCE
    while not (result := condition()):
        assert time.monotonic() < deadline, "waited in vain"
        for client in clients:
            client.poll()
        time.sleep(0.005)
    return result


def piloted(test):
    @functools.wraps(test)
    def run(*arguments, **fixtures):
        asyncio.run(test(*arguments, **fixtures))

    return run


def screen(app):
    return "\n".join(strip.text for strip in app.screen._compositor.render_strips())


async def see(app, *phrases):
    deadline = time.monotonic() + PATIENCE
    while not all(phrase in screen(app) for phrase in phrases):
        assert time.monotonic() < deadline, screen(app)
        await asyncio.sleep(0.1)


def rows(path, sql):
    with closing(sqlite3.connect(f"file:{path}?mode=ro", uri=True)) as connection:
        return connection.execute(sql).fetchall()


class Peer:
    """A bare DEALER that speaks JSON, as Snake Lab's programs do."""

    def __init__(self, socket, sender):
        self.socket, self.sender = socket, sender

    def send(self, elem, data=None):
        self.socket.send_json({"sender": self.sender, "elem": elem, "data": data})

    def next(self):
        assert self.socket.poll(PATIENCE * 1000), "no message came"
        return json.loads(self.socket.recv())

    def expect(self, elem):
        """The data of the next message of that kind."""
        while (message := self.next())["elem"] != elem:
            pass
        return message["data"]

    def ask(self, request, reply, data="me"):
        self.send(request, data)
        return self.expect(reply)

    def backlog(self):
        """All that the router had sent before it got to a fresh message from this peer."""
        self.socket.send(b"mark")
        messages = []
        while "malformed" not in str((message := self.next())["data"]):
            messages.append(message)
        return messages


class Bench(ExitStack):
    def router(self, address=ANY_PORT, router_keys=None, **options):
        return self.enter_context(Router(address, router_keys, **options).in_background())

    def peer(self, address, sender="SimClient", **options):
        socket = self.enter_context(self.enter_context(zmq.Context()).socket(zmq.DEALER))
        for name, value in ({"linger": 0} | options).items():
            setattr(socket, name, value)
        socket.connect(address)
        return Peer(socket, sender)

    def client(self, target, keys=None, **options):
        return self.enter_context(closing(Client(target, keys, **options)))

    def train(self, env=Errands, router=None, **arguments):
        """A served training that goes on until it is stopped. `ended` is its future."""
        defaults = {"decisions": math.inf, "out": "run.db", "envs": 2}
        if (algo := arguments.get("algo", "ppo")) in ("ppo", "dqn"):
            defaults |= {"hidden": [8]}
        if algo == "ppo":
            defaults |= {"rollout": 16, "epochs": 1, "minibatches": 1}
        server, dawdle = LabServer(router), Dawdle()
        loop = TrainingLoop(TrainingConfig(env, **defaults | arguments), [server, dawdle])
        ended = self.enter_context(ThreadPoolExecutor(1)).submit(loop.run)
        training = CurrentTraining(loop, server, ended)
        self.callback(setattr, server.controller, "quitting", True)
        until(lambda: server.endpoint or training.ended.done())
        assert server.endpoint, training.ended.exception()
        return training

    def command(self, *arguments):
        """`sojourn`, in a process of its own."""
        command = [sys.executable, "-m", "sojourn", *arguments]
        process = self.enter_context(subprocess.Popen(command, stdout=subprocess.PIPE, text=True))
        self.callback(process.kill)
        return process

    def live_client(self, target):
        client = self.client(target)
        until(lambda: client.is_live, client)
        return client


class CurrentTraining:
    """Stands for whichever training the loop has come to, since a reset begins another."""

    def __init__(self, loop, server, ended):
        self.loop, self.server, self.ended = loop, server, ended

    def __getattr__(self, name):
        return getattr(self.loop.training, name)


class Dawdle(TimedCallback):
    """Keeps a fast env from using a whole core while a test waits."""

    def on_tick(self, training):
        with training.paused():
            time.sleep(0.02)
