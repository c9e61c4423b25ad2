"""How far training ends from the optimum, with no setting but the objective.

python -m benchmarks.suite [tuned | held-out | PROBLEM ...] [--algo NAME ...] [--set KEY=JSON ...]

With --set against='"rule"', training is given the problem's tuned rule.
"""

import argparse
import json
import statistics
import tempfile
import time
import warnings
from functools import partial
from pathlib import Path

import sojourn
from benchmarks.suite import problems


def gap_after_training(name, decisions, **options):
    """Also how it came about. Every decision that has a part in the policy is in the budget."""
    if name.endswith("-slow") and decisions:
        decisions = problems.SLOW_BUDGET
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings(action="ignore"):
        began, out = time.process_time(), Path(folder, "run.db")
        options |= {"decisions": decisions, "keep": "none", "out": out}
        if options.get("against") == "rule":
            options["against"] = problems.solved(name).best_rule()
        run = sojourn.train(partial(problems.env, name), **{"against": False} | options)
        used, seconds = run.reader.totals().decisions, time.process_time() - began
        story = f"{run.winner or run.algo}, {used:,} decisions, {seconds:.0f} s"
        return problems.solved(name).gap(run.policy()), story


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("names", nargs="*", default=["tuned"])
    parser.add_argument("--algo", nargs="+", default=["default"], help='or "rule"')
    parser.add_argument("--set", nargs="+", default=[], metavar="KEY=JSON")
    parser.add_argument("--decisions", type=int, default=3_000_000, help="0 for no budget")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    given = parser.parse_args()
    settings = {key: json.loads(value) for key, value in (each.split("=") for each in given.set)}
    for algo in given.algo:
        gaps = []
        for name in (name for each in given.names for name in problems.PARTS.get(each, [each])):
            for seed in [0] if algo == "rule" else given.seeds:
                options = {"algo": None if algo == "default" else algo, "seed": seed} | settings
                try:
                    gap, story = (
                        (problems.solved(name).rule_gap(), "tuned")
                        if algo == "rule"
                        else gap_after_training(name, given.decisions or None, **options)
                    )
                except sojourn.SojournError as error:  # this algorithm does not apply
                    print(f"{algo} {name}: {error}")
                    break
                gaps.append(gap)
                print(f"{algo} {name}, seed {seed}: {gap:.2%} ({story})", flush=True)
        if gaps:
            print(
                f"{algo}: median {statistics.median(gaps):.2%}, worst {max(gaps):.2%}", flush=True
            )


if __name__ == "__main__":
    main()
