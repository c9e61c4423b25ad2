"""The policy's distribution: a masked softmax for each choice, and a normal for each control.

Sampling runs for every decision, so it is compiled; learning needs gradients, so it is in torch.
"""

import math

import numpy as np
import torch
from torch import Tensor

from sojourn.core.jit import kernel
from sojourn.core.nested import Array

_LOG_SQRT_TAU = math.log(math.tau) / 2
_FORBIDDEN = -1e9  # not -inf, which would make the entropy NaN


def sample(
    outputs: Array, log_std: Array, mask: Array | None, branches: Array, rng: np.random.Generator
) -> tuple[Array, Array, Array]:
    """Choices, controls and their log-probability, for a batch of the actor's outputs."""
    width = outputs.shape[1] - len(log_std)
    choices, log_prob = np.empty((len(outputs), len(branches)), np.int64), np.zeros(len(outputs))
    controls = outputs[:, width:]
    if width:
        allowed = np.ones((len(outputs), width), bool) if mask is None else mask
        _choose(outputs, allowed, branches, rng.random(choices.shape), choices, log_prob)
    if len(log_std):
        noise = rng.standard_normal(controls.shape, np.float32)
        controls = controls + np.exp(log_std) * noise
        log_prob -= (noise**2 / 2 + log_std + _LOG_SQRT_TAU).sum(axis=1)
    return choices, controls, log_prob


@kernel
def _choose(
    logits: Array, allowed: Array, branches: Array, draws: Array, choices: Array, log_prob: Array
) -> None:
    weights = np.empty(allowed.shape[1])
    for row in range(len(logits)):
        start = 0
        for branch in range(len(branches)):
            stop = start + branches[branch]
            peak, total = -np.inf, 0.0
            for i in range(start, stop):
                if allowed[row, i] and logits[row, i] > peak:
                    peak = logits[row, i]
            for i in range(start, stop):
                weights[i] = np.exp(logits[row, i] - peak) if allowed[row, i] else 0.0
                total += weights[i]
            remaining, chosen = draws[row, branch] * total, start
            for i in range(start, stop):
                if weights[i] > 0 and remaining >= 0:
                    chosen = i
                    remaining -= weights[i]
            choices[row, branch] = chosen - start
            log_prob[row] += np.log(weights[chosen] / total)
            start = stop


def probabilities(logits: Array, mask: Array | None, branches: Array) -> Array:
    """The softmax of each branch over its allowed choices."""
    starts = branches.cumsum() - branches
    scores = np.where(True if mask is None else mask, logits.astype(np.float64), -np.inf)
    odds = np.exp(scores - np.maximum.reduceat(scores, starts, axis=1).repeat(branches, axis=1))
    chances: Array = odds / np.add.reduceat(odds, starts, axis=1).repeat(branches, axis=1)
    return chances


def log_prob_and_entropy(
    outputs: Tensor,
    log_std: Tensor,
    mask: Tensor | None,
    branches: list[int],
    choices: Tensor,
    controls: Tensor,
) -> tuple[Tensor, Tensor]:
    """The log-probability of each row's action, and the mean entropy of the batch."""
    log_probs, entropies = [], []
    start = 0
    for branch, size in enumerate(branches):
        # Choices go on axis 0: torch's softmax over a short last axis is several times slower.
        logits = (outputs if size == outputs.shape[1] else outputs[:, start : start + size]).T
        if mask is not None:
            logits = logits.where(mask[:, start : start + size].T, _FORBIDDEN)
        logs = logits.log_softmax(dim=0)
        log_probs.append(logs.gather(0, choices[None, :, branch])[0])
        entropies.append((logs.exp() * logs).sum() / -len(outputs))
        start += size
    if len(log_std):
        noise = (controls - outputs[:, start:]) * torch.exp(-log_std)
        log_norm = (log_std + _LOG_SQRT_TAU).sum()
        log_probs.append(noise.square().sum(dim=1) / -2 - log_norm)
        entropies.append(log_norm + len(log_std) / 2)
    return sum(log_probs[1:], log_probs[0]), sum(entropies[1:], entropies[0])
