"""Training within limits, on problems whose best policies are known exactly.

python -m benchmarks.limits [PROBLEM ...] [--algo NAME] [--decisions N] [--seeds 0 1 2 3 4]

Each is a small Markov chain. A mixed-integer program gives the best deterministic policy that keeps
the limit, and a learned policy's figures come from its stationary distribution.
"""

import argparse
import tempfile
import time
import warnings
from pathlib import Path

import sojourn
from tests.support.limited import PROBLEMS, vary_gap

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("names", nargs="*", default=[*PROBLEMS, "vary"])
    parser.add_argument("--algo")
    parser.add_argument("--decisions", type=int, default=1_000_000)
    parser.add_argument("--seeds", type=int, nargs="+", default=range(5))
    given = parser.parse_args()
    for name in given.names:
        for seed in given.seeds:
            with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings(action="ignore"):
                options = {"algo": given.algo, "decisions": given.decisions or None, "seed": seed}
                options |= {"keep": "none", "against": False, "out": Path(folder, "run.db")}
                began = time.process_time()
                if name == "vary":
                    story = f"{vary_gap(**options):+.2%} from the best single threshold"
                else:
                    problem = PROBLEMS[name]
                    run = sojourn.train(problem.env, **problem.goals, **options)
                    gap, figure = problem.judge(run.policy())
                    status = "kept" if problem.keeps(figure) else "BROKEN"
                    story = (
                        f"{gap:+.2%}; {status}, {figure:.4g} for {problem.bound:g}; {run.winner}"
                    )
                print(
                    f"{name}, seed {seed}: {story}; {time.process_time() - began:.0f} s", flush=True
                )
