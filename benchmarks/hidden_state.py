"""What PPO learns with and without memory, with default settings. Then the port's two roles."""

import tempfile
import time
from pathlib import Path

import sojourn
from examples import port
from tests.sources.test_roles import best_rate, rate_of
from tests.support.hidden_state import Kiln, Stopwatch, cartpole_without_velocities


def show(name, env, measure, seeds=5, **options):
    figures, start = [], time.process_time()
    for seed in range(seeds):
        with tempfile.TemporaryDirectory() as folder:
            run = sojourn.train(env, seed=seed, out=Path(folder, "run.db"), **options)
            figures.append(f"{measure(run):.4g}")
    seconds = (time.process_time() - start) / seeds
    print(f"{name}: {' '.join(figures)}; {seconds:.0f} s each", flush=True)


def score(run):
    episodes = 100 if "cartpole" in run.env else 1000
    return sojourn.evaluate(run, episodes=episodes, baseline=False).score.mean


def share_of_optimum(run):
    return rate_of(run.policy(role="crane"), run.policy(role="truck")) / best_rate()


for env in (cartpole_without_velocities, Kiln, Stopwatch):
    for memory in (True, False):
        show(f"{env.__name__}, memory={memory}", env, score, memory=memory)
for algo in ("ppo", "dqn", "search"):
    show(f"port, {algo}", port.port, share_of_optimum, algo=algo)
