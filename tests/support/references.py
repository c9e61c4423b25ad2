"""The formulas of the manual as plain forward sums, sharing no code with Sojourn."""

import numpy as np


def _window(first, ended, longest):
    """The rows from `first` to its episode's end or the data's, at most `longest`."""
    rows = [first]
    while not ended[rows[-1]] and rows[-1] + 1 < len(ended) and len(rows) < longest:
        rows.append(rows[-1] + 1)
    return rows


def advantages(rewards, values, next_values, terminated, truncated, durations, gamma, lam, lam_per):
    result = []
    for first in range(len(rewards)):
        total = 0.0
        for steps, i in enumerate(_window(first, terminated | truncated, np.inf)):
            ahead = 0.0 if terminated[i] else gamma ** float(durations[i]) * next_values[i]
            elapsed = float(sum(durations[first:i]))
            weight = gamma**elapsed * lam ** (elapsed if lam_per == "time" else steps)
            total += weight * (rewards[i] + ahead - values[i])
        result.append(total)
    return np.array(result)


def n_step(rewards, terminated, truncated, durations, gamma, n):
    result = []
    for first in range(len(rewards)):
        rows = _window(first, terminated | truncated, n)
        total = sum(gamma ** float(sum(durations[first:i])) * rewards[i] for i in rows)
        discount = 0.0 if terminated[rows[-1]] else gamma ** float(sum(durations[rows]))
        result.append((total, discount, rows[-1]))
    return tuple(np.array(column) for column in zip(*result, strict=True))
