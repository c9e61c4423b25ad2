"""Advantages and returns for decisions of any duration.

Arrays have time on axis 0 and shape (T,) or (T, N). NumPy or torch goes in; the same kind, dtype
and device comes out, with no gradient. `rewards[i]` is what decision i earned, discounted to its
own start. `timestamps`, with T + 1 rows, may stand in for `durations`; without either, every
decision lasts 1 and these are the textbook formulas.
"""

import math
from typing import Any, Literal

import numpy as np

from sojourn.core import kernels, scans
from sojourn.core.columns import Columns
from sojourn.core.discount import discounts, log_of
from sojourn.core.errors import fraction, unknown_name, whole_number


def gae(
    rewards: Any,
    values: Any,
    next_values: Any,
    terminated: Any,
    truncated: Any = None,
    *,
    durations: Any = None,
    timestamps: Any = None,
    gamma: float,
    lam: float,
    lam_per: Literal["time", "decision"] = "time",
) -> tuple[Any, Any]:
    """Generalised advantage estimation (Schulman et al., 2016), with durations d.

        delta[i] = rewards[i] + gamma**d[i] * next_values[i] * (1 - terminated[i]) - values[i]
        A[i]     = delta[i] + (gamma * lam)**d[i] * A[i + 1]

    A[i + 1] counts as 0 after either kind of end, and past the data. `lam_per="decision"` decays
    by `gamma**d[i] * lam` instead. `next_values[i]` is the value of the observation that decision
    i led to: at a truncation, the episode's final one.

    Returns:
        The advantages A, and the returns A + values.
    """
    if lam_per not in ("time", "decision"):
        raise unknown_name("lam_per", lam_per, ["time", "decision"])
    columns = Columns(
        {"rewards": rewards, "values": values, "next_values": next_values},
        {"terminated": terminated, "truncated": truncated},
    )
    lam = fraction("lam", lam)
    lams = (lam, 1.0) if lam_per == "time" else (1.0, lam)
    advantages, returns = _gae(columns, durations, timestamps, fraction("gamma", gamma), *lams)
    return columns.restore(advantages), columns.restore(returns)


def returns_to_go(
    rewards: Any,
    terminated: Any,
    truncated: Any = None,
    *,
    durations: Any = None,
    timestamps: Any = None,
    gamma: float,
    next_values: Any = None,
) -> Any:
    """The discounted sum of rewards from each decision to the end of its episode.

        G[i] = rewards[i] + gamma**d[i] * G[i + 1]

    After a termination G[i + 1] is 0. Where the episode or the data is cut, it is
    `next_values[i]`, or 0 if those are not given.
    """
    numbers = {"rewards": rewards} | ({} if next_values is None else {"next_values": next_values})
    columns = Columns(numbers, {"terminated": terminated, "truncated": truncated})
    ahead = zeros = columns.xp.zeros_like(columns.numbers["rewards"])
    if next_values is not None:
        ahead = columns.xp.where(columns.flags["truncated"], columns.numbers["next_values"], zeros)
        ahead[-1:] = columns.numbers["next_values"][-1:]
    # With lam = 1 and a value of 0 everywhere but at the cuts, the advantage is the return.
    columns.numbers = {"rewards": columns.numbers["rewards"], "values": zeros, "next_values": ahead}
    returns, _ = _gae(columns, durations, timestamps, fraction("gamma", gamma), 1.0, 1.0)
    return columns.restore(returns)


def n_step_returns(
    rewards: Any,
    terminated: Any,
    truncated: Any = None,
    *,
    durations: Any = None,
    timestamps: Any = None,
    gamma: float,
    n: int,
) -> tuple[Any, Any, Any]:
    """Sums over m = n decisions, or fewer where the episode or the data ends first.

        returns[i]   = sum over k < m of gamma**(t[i + k] - t[i]) * rewards[i + k]
        discounts[i] = gamma**(t[i + m] - t[i]), or 0 after a termination
        last[i]      = i + m - 1

    Returns:
        `returns`, `discounts` and `last`. The target is `returns + discounts * V(next_obs[last])`.
    """
    columns = Columns({"rewards": rewards}, {"terminated": terminated, "truncated": truncated})
    gamma, n = fraction("gamma", gamma), min(whole_number("n", n), max(columns.shape[0], 1))
    rewards, (terminated, truncated) = columns.numbers["rewards"], columns.flags.values()
    durations = columns.durations(durations, timestamps)
    columns.refuse_bad_values(durations, from_timestamps=timestamps is not None)
    if durations is None:
        durations = columns.xp.ones_like(rewards)
    results: tuple[Any, Any, Any]
    if columns.on_device:
        factors = (durations.double() * log_of(gamma)).exp().masked_fill(terminated, 0)
        results = scans.n_step_windows(rewards.double(), factors, terminated | truncated, n)
    else:
        factors = discounts(gamma, durations).ravel()
        results = kernels.n_step(
            rewards.ravel(), terminated.ravel(), truncated.ravel(), factors, columns.width, n
        )
    returns, factors, last = map(columns.restore, results)
    return returns, factors, last


def _gae(
    columns: Columns,
    durations: Any,
    timestamps: Any,
    gamma: float,
    lam_per_time: float,
    lam_per_decision: float,
) -> tuple[Any, Any]:
    rewards, values, next_values = columns.numbers.values()
    terminated, truncated = columns.flags.values()
    durations = columns.durations(durations, timestamps)
    log_gamma, log_lam = log_of(gamma), log_of(lam_per_time)

    if columns.on_device:
        columns.refuse_bad_values(durations, from_timestamps=timestamps is not None)
        elapsed = (columns.xp.ones_like(rewards) if durations is None else durations).double()
        ahead = (elapsed * log_gamma).exp() * next_values.masked_fill(terminated, 0)
        decay = (elapsed * (log_gamma + log_lam)).exp() * lam_per_decision
        links = decay.masked_fill(terminated | truncated, 0)
        advantages = scans.discounted_sums(rewards + ahead - values, links)
        return advantages, advantages + values

    advantages, returns = np.empty((2, rewards.size), columns.dtype)
    valid = kernels.gae(
        rewards.ravel(),
        values.ravel(),
        next_values.ravel(),
        terminated.ravel(),
        truncated.ravel(),
        np.asarray(() if durations is None else durations, columns.dtype).ravel(),
        max(columns.width, 1),
        log_gamma / math.log(2),
        log_lam / math.log(2),
        lam_per_decision,
        advantages,
        returns,
    )
    if not valid:
        columns.refuse_bad_values(durations, from_timestamps=timestamps is not None)
    return advantages, returns
