"""The lab's commands, and the processes behind them."""

import multiprocessing
import signal
import threading
from importlib import import_module
from pathlib import Path

import pytest

import sojourn
from sojourn.core.errors import SojournError
from sojourn.lab import host as hosting
from sojourn.lab.host import host
from sojourn.lab.protocol import Changes
from tests.support.lab import ANY_PORT, PATIENCE, Errands, rows, until

WORKSHOP = "sojourn/Workshop-v0"


def await_state(client, state):
    until(lambda: client.state == state, client)


def test_without_a_terminal_or_a_run_the_commands_say_so(cli):
    assert "needs a terminal" in cli("lab").error
    assert "there is no file" in cli("watch", "nothing.db").error
    Path("notes.txt").write_text("not a run" * 99)
    assert "not a Sojourn run file" in cli("watch", "notes.txt").error
    assert list(Path().iterdir()) == [Path("notes.txt")]


@pytest.mark.parametrize("is_paused", [False, True])
def test_watch_says_so_if_it_leaves_the_training_paused(bench, cli, monkeypatch, is_paused):
    def run(app):
        await_state(app.client, "running")
        if is_paused:
            app.action_pause()
            await_state(app.client, "paused")

    bench.train()
    monkeypatch.setattr(import_module("sojourn.cli.lab"), "_need_terminal", lambda _: None)
    monkeypatch.setattr("sojourn.lab.ui.app.Lab.run", run)
    assert ("still paused" in cli("watch", "run.db").out) == is_paused


def test_the_lab_stays_open_while_stopped_and_after_a_failure(bench, monkeypatch):
    faults = []

    class Flaky(Errands):
        def step(self, action):
            if faults and not self.render_mode:
                raise faults.pop()
            return super().step(action)

    monkeypatch.setattr(signal, "signal", lambda *_: None)  # only the main thread may set one
    ours, theirs = multiprocessing.Pipe()
    runs, arguments = [], {"out": "run.db", "envs": 2, "hidden": [8]}
    thread = threading.Thread(
        target=lambda: runs.extend(hosting._train_on_demand(theirs, Flaky, arguments))
    )
    thread.start()
    bench.callback(ours.close)
    assert ours.poll(PATIENCE)
    endpoint = ours.recv()
    client = bench.client(endpoint.address, endpoint.keys)
    until(lambda: client.is_live and client.status.decisions, client)

    client.command("stop")
    await_state(client, "stopped")
    saved = client.status.decisions
    assert rows("run.db", "SELECT max(decisions) FROM checkpoints") == [(saved,)]
    client.configure(Changes(learning_rate=0.5))
    client.command("start")
    until(lambda: client.status.decisions > saved and client.status.state == "running", client)
    assert client.status.name == "run.db"

    faults.append(RuntimeError("the belt snapped"))
    assert "the belt snapped" in until(lambda: client.notices, client)[0]
    await_state(client, "stopped")
    client.command("reset")
    until(lambda: client.status.name == "run-2.db", client)
    ours.close()  # as when the client's process dies
    thread.join(PATIENCE)
    assert runs == [Path("run.db"), Path("run-2.db")]
    assert set(Path().iterdir()) == set(runs)
    assert [sojourn.open_run(run).settings["learning_rate"] for run in runs] == [0.5, 0.5]


@pytest.mark.guard
def test_the_labs_process_saves_when_the_screen_closes_and_passes_on_a_mistake(bench):
    with host(WORKSHOP, {}) as hosted:
        client = bench.client(hosted.endpoint.address, hosted.endpoint.keys)
        until(lambda: client.frames and client.history.records, client)
    assert hosted.runs == list(Path("runs").iterdir())
    assert rows(hosted.runs[0], "SELECT kind FROM events") == [("start",), ("stop",)]
    with pytest.raises(SojournError, match="did you mean"), host("sojourn/Snak-v0", {}):
        pass


@pytest.mark.guard
def test_three_programs_survive_a_frozen_and_then_killed_router(bench):
    router = bench.command("router", "--bind", ANY_PORT)
    address = router.stdout.readline().split()[2]
    training = bench.command(
        "train", WORKSHOP, "--seconds=600", "--out=run.db", "--router", address
    )
    client = bench.live_client(address)

    def trains_on():
        count = "SELECT count(*) FROM games"
        ((before,),) = rows("run.db", count)
        until(lambda: rows("run.db", count)[0][0] > before + 100)

    router.send_signal(signal.SIGSTOP)
    trains_on()
    router.kill()
    trains_on()
    until(lambda: client.trouble, client)
    router = bench.command("router", "--bind", address)
    until(lambda: client.is_live and client.roster.serving, client)
    client.command("stop")
    assert training.wait(PATIENCE) == 0
    assert "Stopped and saved" in training.stdout.read()
    assert list(Path().iterdir()) == [Path("run.db")]
    router.send_signal(signal.SIGINT)
    assert router.wait(PATIENCE) == 0


@pytest.mark.parametrize("algo", ["search", "auto"])
def test_a_search_and_a_race_are_watched_paused_and_stopped(bench, capsys, algo):
    training = bench.train(algo=algo, objective="average", decisions=1e9, progress=True)
    client = bench.live_client(Path("run.db"))
    until(lambda: client.status.reward_rate and client.history.scores.y, client)
    assert client.status.algo == algo
    assert 0 < client.status.reward_rate < 1
    client.command("pause")
    await_state(client, "paused")
    until(lambda: "paused at" in capsys.readouterr().err)
    client.command("stop")
    assert training.ended.result(PATIENCE).policy()(0) in range(3)
