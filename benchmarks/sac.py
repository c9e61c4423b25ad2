"""What SAC learns with default settings, and its CPU time beside SB3's at equal settings.

python -m benchmarks.sac [pendulum] [pace] [speed]
"""

import sys
import tempfile
from functools import partial
from pathlib import Path

import stable_baselines3

import sojourn
from benchmarks.timing import cpu_seconds, report, show
from sojourn.policy.checkpoint import read_checkpoint
from tests.support import pace

# Neither library's time for an update depends on how many it has made.
UPDATES, FIRST = 2000, 100
SIZES = {"Sojourn's defaults": ([128, 128], 128, 3), "SB3's defaults": ([256, 256], 256, 1)}


def trained(env, **options):
    with tempfile.TemporaryDirectory() as folder:
        run = sojourn.train(env, algo="sac", against=False, out=Path(folder, "run.db"), **options)
        return run.policy(), read_checkpoint(run.reader.checkpoint("latest").tensors)


def pendulum():
    def score(seed):
        policy, _ = trained("Pendulum-v1", decisions=20_000, seed=seed)
        return sojourn.evaluate("Pendulum-v1", policy, baseline=False).score.mean

    show("Pendulum-v1", score)


def paces():
    def share(objective, env_args, seed):
        options = {"objective": objective, "env_args": env_args, "decisions": 10_000, "seed": seed}
        return pace.share_of_optimum(trained(pace.Pace, **options)[0], objective)

    show("in hours", partial(share, "discounted", {}))
    show("in seconds", partial(share, "discounted", {"unit": 3600}))
    show("in seconds, average", partial(share, "average", {"unit": 3600}), range(2))
    show("duration-blind", partial(share, "discounted", {"is_blind": True}), range(2))


def ours(hidden, batch, n, updates):
    settings = {"hidden": hidden, "batch_size": batch, "n": n, "learning_starts": FIRST}
    _, arrays = trained("Pendulum-v1", envs=1, decisions=FIRST + updates, **settings)
    assert 0 <= arrays["optimizer.steps"] - updates <= 16


def theirs(hidden, batch, n, updates):
    settings = {"batch_size": batch, "n_steps": n, "policy_kwargs": {"net_arch": hidden}}
    model = stable_baselines3.SAC("MlpPolicy", "Pendulum-v1", learning_starts=FIRST, **settings)
    steps = model.learn(FIRST + updates).actor.optimizer.state.values()
    assert next(iter(steps))["step"] == updates


def speed():
    for name, sizes in SIZES.items():
        costs = {}
        for library, train in {"Sojourn": ours, "SB3": theirs}.items():
            train(*sizes, 50)
            costs[library] = cpu_seconds(partial(train, *sizes, UPDATES))
        report(f"at {name}", costs, "ms a decision", 1e3 / UPDATES)


if __name__ == "__main__":
    for job in sys.argv[1:] or ["pendulum", "pace", "speed"]:
        {"pendulum": pendulum, "pace": paces, "speed": speed}[job]()
