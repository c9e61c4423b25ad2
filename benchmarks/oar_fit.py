"""What `fit` makes of random policies' logs, and what it claims, against the true values.

python -m benchmarks.oar_fit [SEEDS]
"""

import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd

import sojourn
from tests.oar.frames import golf
from tests.oar.logs import golf_return, played
from tests.support.problems import WORKSHOP


def measure(name, log, gamma, seed, true_value):
    with tempfile.TemporaryDirectory() as folder:
        started = time.process_time()
        run = sojourn.fit(log, gamma=gamma, seed=seed, out=Path(folder, "fit.db"))
        seconds, truth, report = time.process_time() - started, true_value(run), run.report()
    print(
        f"{name:18} seed {seed}  true {truth:7.3f}  estimate {report.new} "
        f"({report.new.mean / truth - 1:+.1%})  logged {report.logged}  {seconds:.0f} CPU s",
        flush=True,
    )


def workshop_value(run):
    return WORKSHOP.value(WORKSHOP.actions_of(run.policy()))


def golf_value(run):
    return golf_return(lambda at: run.recommend(pd.DataFrame({"position": at}))["move"].to_numpy())


def main(seeds=3):
    rng = np.random.default_rng(0)
    print(f"The Workshop's optimum is {WORKSHOP.value(WORKSHOP.optimum()):.3f}.")
    print(f"Golf's logged moves earn {golf_return(lambda at: rng.normal(size=len(at)) / 10):.3f}.")
    for seed in range(seeds):
        for name, plain in [("Workshop", False), ("Workshop, plain", True)]:
            log = played(WORKSHOP, 50_000, seed, plain=plain)
            measure(name, log, WORKSHOP.gamma, seed, workshop_value)
        measure("golf", golf(), 0.75, seed, golf_value)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
