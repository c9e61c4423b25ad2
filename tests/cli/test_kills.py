"""Each command that writes is killed at random moments, and leaves its whole result or nothing."""

import os
import random
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

import sojourn
from tests.support.processes import names_in, sql

MACHINES = Path(__file__).parents[2] / "examples/machines.csv"
TABLE = f"{MACHINES} --episode machine --date time --action job --reward profit --obs wear model"
TABLE += " --terminated scrapped"

# Each writes into the folder `out`.
KILLS = 6
COMMANDS = {
    "csv": "export run.db --to csv --out out/result.csv",
    "parquet": "export run.db --to parquet --out out/result.parquet",
    "minari": "export run.db --to minari --out ./out/result",
    "onnx": "export run.db --to onnx --out out/result.onnx",
    "import table": f"import {TABLE} --out out/result.db",
    "import minari": "import dataset --out out/result.db",
    "fit": f"fit {TABLE} --out out/result.db",
    "recommend": "recommend run.db table.csv --out out/result.csv",
    "plot": "plot run.db --out out/result.png",
    "insight": f"insight {TABLE} --out out/result.png",
    "sweep": "sweep CartPole-v1 --seeds 2 --decisions 2000 --out out/result",
}
SIGNALS = (signal.SIGKILL, signal.SIGTERM, signal.SIGINT)


def contents(path):
    """What two whole results of one command share."""
    if path.suffix == ".db":
        data = sojourn.open_run(path).transitions()
        return data.reward.tolist(), sql(path, "SELECT name, decisions FROM checkpoints")
    if path.is_dir():
        return {name: contents(path / name) for name in names_in(path)}
    return path.read_bytes()


def last_file(command):
    return Path(command[-1], "curves.png" if command[0] == "sweep" else "")


def seconds_of_writing(command, stop=None):
    """From the first sign of writing to the last. `stop` is a delay and a signal to send then."""
    shutil.rmtree("out", ignore_errors=True)
    with subprocess.Popen(
        [sys.executable, "-m", "sojourn", *command],
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
    ) as process:
        while not Path("out").exists():
            assert process.poll() is None or Path("out").exists()
            time.sleep(0.0005)
        began = changed = time.monotonic()
        if stop:
            time.sleep(stop[0])
            process.send_signal(stop[1])
        while not stop and process.poll() is None:
            if not last_file(command).exists() or any(Path("out").glob(".*")):
                changed = time.monotonic()
            time.sleep(0.0005)
    assert stop or process.returncode == 0
    return changed - began


@pytest.mark.guard
@pytest.mark.parametrize("name", COMMANDS)
def test_a_kill_leaves_the_whole_result_or_nothing(cli, name, record_property):
    command, rng = COMMANDS[name].split(), random.Random(name)
    sojourn.train("CartPole-v1", decisions=4000, out="run.db")
    assert cli("export", "run.db", "--to", "csv", "--out", "table.csv").code == 0
    if "dataset" in command:
        assert cli("export", "run.db", "--to", "minari", "--out", "./dataset").code == 0
    window, result = seconds_of_writing(command), Path(command[-1])
    whole = contents(result)

    for kill in range(KILLS):
        seconds_of_writing(command, (rng.uniform(0, 1.2 * window), SIGNALS[kill % len(SIGNALS)]))
        finished = last_file(command)
        record_property("outcome", "whole" if finished.exists() else "nothing")
        if not finished.exists():
            assert cli(*command).code == 0
        if name == "sweep":  # a run that was cut short is resumed, and so differs
            assert finished.read_bytes().endswith(b"IEND\xaeB`\x82")
            assert all(len(contents(run)[0]) >= 2000 for run in result.glob("*.db"))
        else:
            assert contents(result) == whole


def test_ctrl_c_in_an_import_leaves_nothing_in_the_way(cli, monkeypatch):
    command = COMMANDS["import table"].split()
    with monkeypatch.context() as patch:
        patch.setattr(
            "sojourn.store.writer.RunWriter.add", lambda *_: os.kill(os.getpid(), signal.SIGINT)
        )
        assert cli(*command).code == 130
    assert names_in("out") == []
    assert cli(*command).code == 0
