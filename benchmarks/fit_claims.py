"""What `fit` claims for logs of mostly fixed rules, against the exact values.

python -m benchmarks.fit_claims [--seeds N] [--first-seed N] [--episodes N ...] [PROBLEM ...]
"""

import argparse
import tempfile
import time
import warnings
from pathlib import Path

import pandas as pd

import sojourn
from tests.support.logged_problems import PROBLEMS


def measure(problem, episodes, seed):
    log = problem.log(episodes, seed)
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings(action="ignore"):
        started = time.process_time()
        run = sojourn.fit(log, seed=seed, out=Path(folder, "fit.db"), **problem.fit_options())
        seconds, value, report = time.process_time() - started, problem.value_of(run), run.report()
    gain, possible = value - problem.logged_value, problem.best_value - problem.logged_value
    truths = {"new": value, "logged": problem.logged_value, "gain": gain}
    claimed = report.gain.low > 0
    return {
        "claimed": claimed,
        "false claims": claimed and gain <= 0,
        "worse": gain < -0.01 * possible,
        **{k: getattr(report, k).low <= x <= getattr(report, k).high for k, x in truths.items()},
        "won": gain / possible,
        "won and claimed": claimed * gain / possible,
        "margin": (report.gain.high - report.gain.low) / 2 / possible,
        "CPU s": seconds,
    }


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("problems", nargs="*", default=list(PROBLEMS))
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--first-seed", type=int, default=1000)
    parser.add_argument("--episodes", type=int, nargs="+", default=[200, 1000, 5000])
    options = parser.parse_args()
    print("Means over seeds. new, logged and gain: how often that interval covers the truth.")
    print("won and margin: shares of the possible gain.")
    results = {}
    for name in options.problems:
        problem = PROBLEMS[name]
        seeds = range(options.first_seed, options.first_seed + options.seeds)
        own = {
            (name, n, seed): measure(problem, n, seed) for n in options.episodes for seed in seeds
        }
        print(f"\n{name}: the log earns {problem.logged_value:.4g} of {problem.best_value:.4g}")
        print(means(own, 1), flush=True)
        results |= own
    print(f"\nAll {len(results)} fits\n{means(results, 1)}\n{means(results, 0)}")
    print(pd.DataFrame(results.values()).mean().round(3).to_frame().T.to_string(index=False))


def means(results, level):
    frame = pd.DataFrame(results.values(), pd.MultiIndex.from_tuples(results))
    return frame.groupby(level=level).mean().round(3).to_string()


if __name__ == "__main__":
    main()
