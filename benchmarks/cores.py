"""What a second core gives a training by default, against what it gives two bare processes.

Each training is a whole process on the SimPy criss-cross, start-up included, by the wall clock.
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

import sojourn

BARE = "from benchmarks.simpy_training import bare; bare(1_500_000)"
DECISIONS = {"search": 5_000_000, "auto": 3_000_000}  # about a minute on one core


def wall_seconds(*commands):
    start = time.perf_counter()
    running = [
        subprocess.Popen([sys.executable, *each], stdout=subprocess.DEVNULL) for each in commands
    ]
    assert not any([each.wait() for each in running])  # noqa: C419 (all must be waited for)
    return time.perf_counter() - start


def gain_of_two_processes():
    return 2 * wall_seconds(["-c", BARE]) / wall_seconds(["-c", BARE], ["-c", BARE])


def train(algo, out, *flags):
    command = ["-m", "sojourn", "train", "examples/criss_cross.py:criss_cross", "--algo", algo]
    seconds = wall_seconds([*command, "--decisions", str(DECISIONS[algo]), "--out", out, *flags])
    return seconds, sojourn.open_run(out)


if __name__ == "__main__":
    del os.environ["LOKY_MAX_CPU_COUNT"]
    for algo in sys.argv[1:] or DECISIONS:
        with tempfile.TemporaryDirectory() as folder:
            alone, one = train(algo, Path(folder, "one.db"), "--workers", "0")
            bare = gain_of_two_processes()
            together, two = train(algo, Path(folder, "two.db"))
            np.testing.assert_equal(*(run.policy().actor.weights() for run in (one, two)))
            gain = alone / together
            print(f"{algo}: {together:.0f} s for {alone:.0f}, and the same {two.winner or algo}")
            print(
                f"  {gain:.2f}x, or {gain / bare:.0%} of the {bare:.2f}x of two bare processes",
                flush=True,
            )
