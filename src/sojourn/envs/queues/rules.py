"""Textbook rules. Each takes one observation or a batch, and finds the empty queues from it."""

from functools import cache
from typing import Any

import numpy as np

from sojourn.core.errors import InputError
from sojourn.core.nested import Array
from sojourn.envs.queues.networks import criss_cross, reentrant_line


def c_mu(obs: Array, mask: Array | None = None) -> Any:
    """Serve the fastest class, as all cost the same to hold. A tie goes to the lowest class."""
    return _serve_highest(_layout(obs.shape[-1])[1], obs)


def last_buffer_first(obs: Array, mask: Array | None = None) -> Any:
    """Serve the class with the highest number."""
    return _serve_highest(np.arange(obs.shape[-1]), obs)


def longest_queue(obs: Array, mask: Array | None = None) -> Any:
    """Serve the class with the most jobs. A tie goes to the lowest class."""
    return _serve_highest(obs, obs)


def threshold_rule(obs: Array, mask: Array | None = None, threshold: float = 4) -> Any:
    """For the criss-cross: class 1 first while station 2 holds fewer jobs than `threshold`."""
    if obs.shape[-1] != 3:
        raise InputError(f"threshold_rule is for the criss-cross's 3 queues, not {obs.shape[-1]}")
    first, second, third = obs.T
    return ((third > 0) & ((first == 0) | (second >= threshold))).astype(np.int64)


def _serve_highest(priorities: Array, obs: Array) -> Any:
    choices = _layout(obs.shape[-1])[0]
    return np.where(obs > 0, priorities, -1)[..., choices].argmax(axis=-1)


@cache
def _layout(classes: int) -> tuple[Array, Array]:
    """The classes to choose among and all service rates, in the network of that many classes."""
    if classes % 3:
        raise InputError(f"this rule is for networks of 3, 6, 9 or more queues, not {classes}")
    if classes == 3:  # the regimes differ only where there is no choice
        return criss_cross().choices()[0], criss_cross().service_rates
    line = reentrant_line(classes // 3)
    return line.choices(), line.service_rates
