"""What PPO learns with and without memory, with default settings. Then the port's two roles."""

import tempfile
from functools import partial
from pathlib import Path

import sojourn
from benchmarks.timing import show
from examples import port
from tests.support.hidden_state import Kiln, Stopwatch, cartpole_without_velocities
from tests.support.port import best_rate, rate_of


def trained(env, measure, seed, **options):
    with tempfile.TemporaryDirectory() as folder:
        return measure(sojourn.train(env, seed=seed, out=Path(folder, "run.db"), **options))


def score(run):
    episodes = 100 if "cartpole" in run.env else 1000
    return sojourn.evaluate(run, episodes=episodes, baseline=False).score.mean


def share_of_optimum(run):
    return rate_of(run.policy(role="crane"), run.policy(role="truck")) / best_rate()


for env in (cartpole_without_velocities, Kiln, Stopwatch):
    for memory in (True, False):
        show(
            f"{env.__name__}, memory={memory}",
            partial(trained, env, score, algo="ppo", memory=memory),
        )
for algo in ("ppo", "dqn", "search"):
    show(f"port, {algo}", partial(trained, port.port, share_of_optimum, algo=algo))
