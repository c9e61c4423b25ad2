"""What five clients cost a training.

python -m benchmarks.lab_clients [ENV] [--pairs 40] [--seconds 3] [--move-delay 0.05]

One training alternates between spells with no client and spells with five, which join afresh
each time and so fetch the whole history. The clients draw nothing, and share another process.
"""

import argparse
import math
import multiprocessing
import statistics
import tempfile
import threading
import time
from itertools import pairwise
from pathlib import Path

import psutil

from sojourn.lab.client import Client
from sojourn.lab.protocol import DEFAULT_MOVE_DELAY

CLIENTS = 5


def watch_on_cue(run: Path, cue, frames) -> None:
    while cue.wait():
        clients = [Client(run) for _ in range(CLIENTS)]
        while cue.is_set():
            time.sleep(1 / 30)
            for client in clients:
                client.poll()
                frames.value += len(client.frames)
                client.frames.clear()
        for client in clients:
            client.close()


def serving_cpu() -> float:
    """Of every thread but the two that an unserved training has too."""
    own = {t.native_id for t in threading.enumerate() if t.name in ("MainThread", "run file")}
    threads = psutil.Process().threads()
    return sum(t.user_time + t.system_time for t in threads if t.id not in own)


def main(env: str, pairs: int, seconds: float, move_delay: float) -> None:
    from sojourn.lab.server import LabServer
    from sojourn.training.callbacks import TimedCallback
    from sojourn.training.config import TrainingConfig
    from sojourn.training.loop import TrainingLoop
    from sojourn.training.training import Training

    spawner = multiprocessing.get_context("spawn")
    cue, frames, marks = spawner.Event(), spawner.Value("i"), []

    class Alternation(TimedCallback):
        def on_tick(self, training: Training) -> None:
            if training.seconds >= (len(marks) + 1) * seconds:
                clocks = time.monotonic(), time.thread_time(), serving_cpu()
                marks.append((training.decisions, *clocks))
                cue.set() if len(marks) % 2 else cue.clear()
                if len(marks) == 2 * pairs + 2:
                    training.stop()

    server = LabServer()
    server.controller.move_delay = move_delay
    with tempfile.TemporaryDirectory() as folder:
        run = Path(folder, "run.db")
        watchers = spawner.Process(target=watch_on_cue, args=(run, cue, frames), daemon=True)
        watchers.start()
        TrainingLoop(
            TrainingConfig(env, decisions=math.inf, out=run), [server, Alternation()]
        ).run()
        watchers.kill()

    # The first spell warms up the live game. Then come: alone, watched, alone, watched.
    spells = [[b - a for a, b in zip(*ends, strict=True)] for ends in pairwise(marks[1:])]
    alone, watched = spells[::2], spells[1::2]
    # The second figure leaves out the machine's changing speed, and with it any harm to caches.
    for name, per in [("a decision", 0), ("a CPU second of the training thread", 2)]:
        both = zip(alone, watched, strict=True)
        costs = [(w[1] / w[per]) / (a[1] / a[per]) - 1 for a, w in both]
        error = statistics.stdev(costs) / math.sqrt(pairs)
        print(f"wall time {name}, watched: {statistics.mean(costs):+.1%} ± {error:.1%}")
    for name, group in [("alone", alone), ("watched", watched)]:
        decisions, wall, _, serving = map(sum, zip(*group, strict=True))
        rate, share = decisions / wall, serving / wall
        print(f"{name}: {rate:,.0f} decisions a second; serving takes {share:.1%} of a core")
    print(f"frames a second at each client: {frames.value / CLIENTS / (pairs + 1) / seconds:.1f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("env", nargs="?", default="sojourn/Snake-v0")
    parser.add_argument("--pairs", type=int, default=40)
    parser.add_argument("--seconds", type=float, default=3)
    parser.add_argument("--move-delay", type=float, default=DEFAULT_MOVE_DELAY)
    main(**vars(parser.parse_args()))
