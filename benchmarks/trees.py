"""The trees that `explain` finds for policies trained with default settings, and what they lose.

python -m benchmarks.trees
"""

import argparse
import tempfile
import time
from pathlib import Path

import sojourn
from examples.dispatch import dispatch

PROBLEMS = {"workshop": "sojourn/Workshop-v0", "fleet": dispatch}


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--decisions", type=int, default=100_000)
    parser.add_argument("--reports", type=Path, help="a folder to write the reports to")
    arguments = parser.parse_args()
    for name, env in PROBLEMS.items():
        with tempfile.TemporaryDirectory() as folder:
            out = Path(folder, "run.db")
            run = sojourn.train(
                env, algo="ppo", decisions=arguments.decisions, out=out, progress=False
            )
            began = time.process_time()
            explanation = sojourn.explain(run)
        print(f"## {name}, in {time.process_time() - began:.0f} s\n\n{explanation}\n", flush=True)
        if arguments.reports:
            explanation.save(arguments.reports / f"{name}.html")


if __name__ == "__main__":
    main()
