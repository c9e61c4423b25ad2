"""Plays the Unity side of ML-Agents: a gRPC client on loopback, with a small scene.

A tick goes in Unity's order: agents ask, step counts rise, observations go out, Python answers,
agents act, and episodes end. Each finished decision is written to a log, with the ticks that it
really ran for.

    python unity_stand_in.py SCENE.json --mlagents-port PORT
"""

import itertools
import json
import os
import random
import sys
from pathlib import Path

import grpc
from mlagents_envs.communicator_objects.command_pb2 import RESET
from mlagents_envs.communicator_objects.unity_message_pb2 import UnityMessageProto
from mlagents_envs.communicator_objects.unity_to_external_pb2_grpc import UnityToExternalProtoStub


class Agent:
    def __init__(self, id, behavior="Walker?team=0", period=1, offset=0, max_step=0, falls=0.0):
        self.id, self.behavior, self.period, self.offset = id, behavior, period, offset
        self.max_step, self.falls = max_step, falls
        self.begin()

    def begin(self):
        self.count, self.reward, self.decision = 0, 0.0, None


class Scene:
    def __init__(
        self,
        agents,
        continuous=0,
        branches=(3,),
        clock="StepCount",
        camera=False,
        asks=1.0,
        clock_wraps=None,
        fault=None,
        fault_at=None,
    ):
        self.agents = [Agent(id, **agent) for id, agent in enumerate(agents, start=7)]
        self.continuous, self.branches, self.clock, self.camera = (
            continuous,
            branches,
            clock,
            camera,
        )
        self.asks, self.clock_wraps, self.fault, self.fault_at = asks, clock_wraps, fault, fault_at
        self.serials, self.described = itertools.count(), set()
        self.message = UnityMessageProto()

    def run(self, port, log):
        self.log = log
        channel = grpc.insecure_channel(f"127.0.0.1:{port}", [("grpc.enable_http_proxy", 0)])
        self.stub = UnityToExternalProtoStub(channel)
        hello = self.message.unity_output.rl_initialization_output
        hello.communication_version, hello.capabilities.baseRLCapabilities = "1.5.0", True
        self.seed = self.exchange().rl_initialization_input.seed
        self.rng = random.Random(self.seed)
        self.exchange()
        tick = 0
        for total in itertools.count():
            if total == self.fault_at:
                self.fail()
            tick = 0 if self.tick(tick) == RESET else tick + 1

    def tick(self, tick):
        asking = [
            agent
            for agent in self.agents
            if tick % agent.period == agent.offset and self.rng.random() < self.asks
        ]
        for agent in self.agents:
            agent.count += 1
        for agent in asking:
            self.send(agent)
        if self.message.unity_output.rl_output.agentInfos:
            reply = self.exchange().rl_input
            if reply.command == RESET:
                for agent in self.agents:
                    agent.begin()
                return RESET
            actions = {name: iter(batch.value) for name, batch in reply.agent_actions.items()}
            for agent in asking:
                action = next(actions[agent.behavior])
                agent.decision["action"] = [*action.continuous_actions, *action.discrete_actions]
        for agent in self.agents:
            self.act(agent)
        return None

    def act(self, agent):
        """A tick pays 1, or 2 if the first discrete choice is 0."""
        pay = 1
        if agent.decision:
            pay += agent.decision["action"][self.continuous :][:1] == [0]
            agent.decision["ticks"] += 1
            agent.decision["reward"] += pay
        agent.reward += pay
        falls = self.rng.random() < agent.falls
        if falls or agent.count == agent.max_step:
            self.send(agent, end="terminated" if falls else "truncated")
            agent.begin()

    def send(self, agent, end=None):
        output, serial = self.message.unity_output, next(self.serials)
        if agent.behavior not in self.described:
            self.described.add(agent.behavior)
            brain = output.rl_initialization_output.brain_parameters.add(brain_name=agent.behavior)
            brain.action_spec.num_continuous_actions = self.continuous
            brain.action_spec.num_discrete_actions = len(self.branches)
            brain.action_spec.discrete_branch_sizes.extend(self.branches)
        blocked = [self.rng.randrange(1, size) for size in self.branches]
        forbidden = [
            i == b for size, b in zip(self.branches, blocked, strict=True) for i in range(size)
        ]
        info = output.rl_output.agentInfos[agent.behavior].value.add(
            id=agent.id,
            reward=agent.reward * 0.75,
            group_reward=agent.reward * 0.25,
            done=end is not None,
            max_step_reached=end == "truncated",
            action_mask=forbidden,
        )
        count = agent.count % self.clock_wraps if self.clock_wraps else agent.count
        sensors = [("Camera", [3, 8, 8], [0.5] * 192)] * self.camera
        sensors += [(self.clock, [1], [count])] * bool(self.clock)
        sensors += [("VectorSensor_size2", [2], [serial, self.seed % 1000])]
        for name, shape, values in sensors:
            info.observations.add(name=name, shape=shape).float_data.data.extend(values)
        if agent.decision:
            print(
                json.dumps(agent.decision | {"next": serial, "end": end}), file=self.log, flush=True
            )
        agent.reward = 0.0
        agent.decision = {"serial": serial, "id": agent.id, "forbidden": forbidden}
        agent.decision |= {"ticks": 0, "reward": 0}

    def exchange(self, status=200):
        message, self.message = self.message, UnityMessageProto()
        message.header.status = status
        reply = self.stub.Exchange(message, wait_for_ready=True, timeout=60)
        if reply.header.status != 200:
            sys.exit(0)
        return reply.unity_input

    def fail(self):
        if self.fault == "crash":
            os._exit(3)
        if self.fault == "quit":
            self.exchange(status=400)
        if self.fault == "hang":
            os.read(os.pipe()[0], 1)


if __name__ == "__main__":
    config = Path(sys.argv[1])
    with config.with_suffix(".log").open("w") as file:
        port = sys.argv[sys.argv.index("--mlagents-port") + 1]
        Scene(**json.loads(config.read_text())).run(port, file)
