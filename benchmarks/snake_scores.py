"""Snake's score after a minute of `sojourn train` with default settings.

python -m benchmarks.snake_scores [--seconds 60] [--seeds 1] [VARIANT ...]
"""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path

import gymnasium

import sojourn

VARIANTS = {
    "view": ("sojourn/Snake-v0", "view"),
    "features": ("sojourn/Snake-v0", "features"),
    "runs": ("sojourn/SnakeRuns-v0", "view"),
    "grid": ("sojourn/Snake-v0", "grid"),
}


def measure(variant: str, seconds: float, seed: int) -> str:
    env, observation = VARIANTS[variant]
    games = gymnasium.make_vec(env, 1, observation=observation)
    games.reset()
    games.step([0])  # so that the minute is not spent compiling
    with tempfile.TemporaryDirectory() as folder:
        out = Path(folder, "run.db")
        options = [f"--seconds={seconds}", f"--seed={seed}", f"--out={out}"]
        options += [f"--env-arg=observation={observation}", "--algo=ppo", "--against=none"]
        command = [sys.executable, "-m", "sojourn", "train", env, *options]
        subprocess.run(command, check=True, capture_output=True)
        run = sojourn.open_run(out)
        scores, decisions = run.episodes()["score"], run.metrics().index[-1]
    return (
        f"{variant:9} seed {seed}  mean of the last 100 games {scores.tail(100).mean():6.1f}  "
        f"best {scores.max():3.0f}  {decisions / seconds:7,.0f} decisions a second"
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("variants", nargs="*", default=["view", "features", "runs"])
    parser.add_argument("--seconds", type=float, default=60)
    parser.add_argument("--seeds", type=int, default=1)
    arguments = parser.parse_args()
    for variant in arguments.variants:
        for seed in range(arguments.seeds):
            print(measure(variant, arguments.seconds, seed), flush=True)
