"""Telling whether a discrete action is an amount, such as an order's size, from what it does."""

import numpy as np

from sojourn.core.nested import Array

_LEAST_CHOICES = 5  # with fewer, there is little to gain and much to mistake
_LEAST_EVIDENCE = 40  # the F statistic of a straight line
_MOST_UNEXPLAINED = 0.05  # of an effect's variance between choices, beyond what chance explains


def is_amount(choices: Array, count: int, effects: Array) -> bool:
    """Whether some effect rises or falls steadily with the choice, and none jumps about.

    `choices` were drawn at random from `count`. `effects` has a row for each, and a column for
    each thing that it may have changed.
    """
    cases = np.bincount(choices, minlength=count)
    if (taken := np.count_nonzero(cases)) < _LEAST_CHOICES or len(choices) < 3 * taken:
        return False
    effects = effects[:, effects.std(axis=0) > 0]
    effects = (effects - effects.mean(axis=0)) / effects.std(axis=0)

    def unexplained(basis: Array) -> Array:
        errors: Array = effects - basis @ np.linalg.lstsq(basis, effects, rcond=None)[0]
        return np.square(errors).sum(axis=0)  # type: ignore[no-any-return]

    line, curve = (unexplained(np.vander(choices / count, terms)) for terms in (2, 4))
    within, total = unexplained(np.eye(count)[choices]), len(choices)
    noise = within / (total - taken) + 1e-12
    by_chance = (taken + 4 * np.sqrt(2 * taken)) * noise
    is_smooth = curve - within <= by_chance + _MOST_UNEXPLAINED * (total - within)
    return bool(is_smooth.all() and (total - line > _LEAST_EVIDENCE * noise).any())
