"""What `fit` claims and advises for logs of mostly fixed rules, against the exact values.

python -m benchmarks.fit_claims [--set-aside] [--seeds N] [--first-seed N] [--episodes N ...]
                                [--without CHECK] [PROBLEM ...]
"""

import argparse
import tempfile
import time
import warnings
from contextlib import nullcontext
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pandas as pd

import sojourn
from benchmarks.logs_set_aside import SET_ASIDE
from tests.support.logged_problems import PROBLEMS

# What to put in the place of a part of the method, to see what it is worth.
ABLATIONS = {
    "censoring": ("logs.flat.export_date", lambda *_: None),
    "changes": ("prepare.since_last_change", lambda rows: (rows, None)),
    "surrounding": ("estimation.behaviour._surrounded", lambda *_: True),
    "caution": ("estimation.improvement.CAUTION", 0),
    "overrun": ("estimation.improvement.OVERRUN", 1e12),
    "guesses": ("estimation.behaviour._commonest", lambda *given: given[-1]),
    "selection": (
        "estimation.fitting.relevant_features",
        lambda rows: np.arange(rows.inputs.shape[1]),
    ),
    "few-rows": ("verdict.FEW_ROWS", 0),
}
LEGEND = """Means over seeds.
claimed, false: the verdict is "better", and is so although the true gain is not above 0.
harmful: the default advice is over 2% worse than the log's usual action.
new, logged, gain: that interval covers the truth.
won, latest: the share of the possible gain that the default advice wins, and the fitted policy."""


def measure(problem, episodes, seed):
    log = problem.log(episodes, seed)
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings(action="ignore"):
        started = time.process_time()
        run = sojourn.fit(log, seed=seed, out=Path(folder, "fit.db"), **problem.fit_options())
        seconds, report = time.process_time() - started, run.report()
        claimed, value = report.verdict == "better", problem.value_of(run, latest=True)
        advised = value if claimed else problem.value_of(run)
    logged, usual = problem.logged_value, problem.usual_value
    truths, rounding = {"new": value, "logged": logged, "gain": value - logged}, 1e-6 * abs(logged)
    return {
        "claimed": claimed,
        "false": claimed and value <= logged,
        "harmful": advised < usual - 0.02 * abs(usual),
        **{
            name: getattr(report, name).low - rounding <= x <= getattr(report, name).high + rounding
            for name, x in truths.items()
        },
        "won": (advised - logged) / (problem.best_value - logged),
        "latest": (value - logged) / (problem.best_value - logged),
        "CPU s": seconds,
    }


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("problems", nargs="*")
    parser.add_argument("--set-aside", action="store_true")
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--first-seed", type=int, default=1000)
    parser.add_argument("--episodes", type=int, nargs="+", default=[200, 1000, 5000])
    parser.add_argument("--without", choices=ABLATIONS)
    options = parser.parse_args()
    problems = SET_ASIDE if options.set_aside else PROBLEMS
    seeds = range(options.first_seed, options.first_seed + options.seeds)
    part, stand_in = ABLATIONS.get(options.without, (None, None))
    with patch(f"sojourn.offline.{part}", stand_in) if part else nullcontext():
        results = {
            (name, episodes, seed): measure(problems[name], episodes, seed)
            for name in options.problems or problems
            for episodes in options.episodes
            for seed in seeds
        }
    frame = pd.DataFrame(results.values(), pd.MultiIndex.from_tuples(results))
    print(LEGEND, frame.groupby(level=[0, 1], sort=False).mean().round(2).to_string(), sep="\n\n")
    totals = frame.drop(columns=["won", "latest"]).sum().round().astype(int)
    print(f"\nIn all {len(frame)} fits: " + ", ".join(f"{k} {n}" for k, n in totals.items()))


if __name__ == "__main__":
    main()
