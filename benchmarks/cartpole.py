"""PPO on CartPole-v1: CPU time until the last 100 training episodes average 475, on five seeds."""

import statistics
import tempfile
import time
from pathlib import Path

from stable_baselines3 import PPO
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.env_util import make_vec_env

from benchmarks.timing import report
from sojourn.training.callbacks import TimedCallback
from sojourn.training.config import TrainingConfig
from sojourn.training.loop import TrainingLoop
from sojourn.training.training import Training

MARK, LIMIT = 475, 150_000


class StopSojourn(TimedCallback):
    def on_tick(self, training: Training) -> None:
        if len(training.recent_scores) == 100 and sum(training.recent_scores) >= 100 * MARK:
            training.stop()


class StopSB3(BaseCallback):
    def _on_step(self) -> bool:
        recent = self.model.ep_info_buffer
        ended = self.locals["dones"].any()
        return not (ended and len(recent) == 100 and sum(e["r"] for e in recent) >= 100 * MARK)


def with_sojourn(seed: int, limit: int = LIMIT) -> int:
    """Default settings, with every decision recorded."""
    with tempfile.TemporaryDirectory() as folder:
        config = TrainingConfig(
            "CartPole-v1", algo="ppo", seed=seed, decisions=limit, out=Path(folder, "run.db")
        )
        loop = TrainingLoop(config, [StopSojourn()])
        loop.run()
    return loop.training.decisions


def with_zoo(seed: int, limit: int = LIMIT) -> int:
    """RL Zoo's tuned settings. Its schedules span 100,000 steps, and then stay near their end."""

    def falling(start: float) -> object:
        return lambda left: start * max(1 - (1 - left) * limit / 100_000, 0.01)

    tuned = {"n_steps": 32, "batch_size": 256, "gae_lambda": 0.8, "gamma": 0.98, "n_epochs": 20}
    schedules = {"learning_rate": falling(1e-3), "clip_range": falling(0.2)}
    model = PPO("MlpPolicy", make_vec_env("CartPole-v1", 8), seed=seed, **tuned, **schedules)
    return model.learn(limit, callback=StopSB3()).num_timesteps


rivals = {"Sojourn": with_sojourn, "SB3 with the Zoo's settings": with_zoo}
seconds: dict[str, list[float]] = {name: [] for name in rivals}
decisions: dict[str, list[int]] = {name: [] for name in rivals}
for train in rivals.values():
    train(0, 1100)  # imports and compiling are timed apart
for seed in range(5):
    for name, train in rivals.items():
        start = time.process_time()
        decisions[name].append(train(seed))
        seconds[name].append(time.process_time() - start)
report("time to 475", {name: statistics.median(seconds[name]) for name in rivals}, "s")
for name, counts in decisions.items():
    unsolved = sum(count >= LIMIT for count in counts)
    print(
        f"{name}: median {statistics.median(counts):,} decisions of {counts}; {unsolved} unsolved"
    )
