"""OAR frames for tests, built with pandas alone."""

import numpy as np
import pandas as pd


def oar(episodes, dates, rewards, **others):
    """Other columns are named as `signal_key`. Without an action, it is 0."""
    columns = {("rew1", "pay"): rewards} | {tuple(k.split("_", 1)): v for k, v in others.items()}
    if not any(signal == "act0" for signal, _ in columns):
        columns["act0", "choice"] = np.zeros(len(rewards), int)
    frame = pd.DataFrame(columns).rename_axis(columns=["signal", "key"])
    return frame.set_axis(pd.MultiIndex.from_arrays([episodes, dates], names=["shop", "date"]))


def golf(episodes=1000):
    """The log of SARA's golf guide: random moves, and a reward for being near the hole."""
    rng = np.random.default_rng(42)
    moves = rng.normal(size=(episodes, 10)) / 10
    starts = rng.normal(size=(episodes, 1))
    positions = np.hstack([starts, moves]).cumsum(axis=1)[:, :-1].ravel()
    return oar(
        np.repeat(np.arange(episodes), 10),
        np.tile(pd.date_range("2025-01-01", periods=10, freq="min"), episodes),
        -abs(positions),
        obs0_position=positions,
        act0_move=moves.ravel(),
    )
