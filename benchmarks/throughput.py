"""Decisions a second on CartPole-v1, at SB3's default settings, with one plain env each."""

import tempfile
from pathlib import Path
from typing import Any

import gymnasium
from stable_baselines3 import DQN, PPO

import sojourn
from benchmarks.timing import medians, report
from sojourn.policy.checkpoint import read_checkpoint

DECISIONS = 8192
LIKE_SB3 = {
    "ppo": {"rollout": 2048, "epochs": 10, "minibatches": 32, "learning_rate": 3e-4, "entropy": 0},
    "dqn": {
        "n": 1,
        "batch_size": 32,
        "decisions_per_update": 4,
        "learning_starts": 100,
        "target_period": 2500,
        "learning_rate": 1e-4,
    },
}


def with_sojourn(algo: str) -> int:
    with tempfile.TemporaryDirectory() as folder:
        env, out = gymnasium.make("CartPole-v1"), Path(folder, "run.db")
        run = sojourn.train(
            env, algo=algo, decisions=DECISIONS, out=out, anneal=False, **LIKE_SB3[algo]
        )
        return int(read_checkpoint(run.reader.checkpoint("latest").tensors)["optimizer.steps"])


def with_sb3(kind: Any) -> int:
    """DQN makes four updates every 16 decisions, as Sojourn's does, and not one every four."""
    options = {"train_freq": 16, "gradient_steps": 4} if kind is DQN else {}
    model = kind("MlpPolicy", "CartPole-v1", seed=0, **options).learn(DECISIONS)
    optimizer = model.policy.optimizer
    return int(next(iter(optimizer.state.values()))["step"])


for algo, kind in [("ppo", PPO), ("dqn", DQN)]:
    steps = with_sojourn(algo), with_sb3(kind)
    assert abs(steps[0] - steps[1]) <= 1, f"unequal numbers of gradient steps: {steps}"
    costs = medians(
        {"Sojourn": lambda a=algo: with_sojourn(a), "SB3": lambda k=kind: with_sb3(k)}, 3
    )
    report(algo.upper(), costs, "us a decision", 1e6 / DECISIONS)
