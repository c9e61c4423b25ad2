"""The space for "which of these?": any number of rows, of which the action picks one."""

from collections.abc import Sequence
from numbers import Integral
from typing import Any

import numpy as np
from gymnasium import spaces

from sojourn.core.errors import InputError, whole_number

MAX_CANDIDATES = 100_000
MAX_FEATURES = 10_000


class Rows(spaces.Sequence):
    """An array of any number of rows, each of `width` numbers."""

    def __init__(self, width: int) -> None:
        super().__init__(spaces.Box(-np.inf, np.inf, (width,), np.float32), stack=True)
        self.width = width


class RowIndex(spaces.Discrete):
    """The index of a candidate. Only the observation says how many there are."""

    def __init__(self) -> None:
        super().__init__(MAX_CANDIDATES)

    def sample(self, mask: Any = None, probability: Any = None) -> np.int64:
        """A row that `mask` allows. Without one the first, which alone is sure to exist."""
        if probability is not None:
            return np.int64(self.np_random.choice(len(probability), p=probability))
        return np.int64(0 if mask is None else self.np_random.choice(np.flatnonzero(mask)))

    def __repr__(self) -> str:
        return "RowIndex()"


class Candidates(spaces.Dict):
    """The observation space for choosing one of any number of jobs, orders or vehicles.

    An observation is `{"candidates": rows}`, with a row of features for each candidate, and with
    `"context"` too if that is declared. The action is the index of a row.

    Args:
        features: how many numbers describe one candidate, or a name for each.
        context: the same for numbers that belong to the decision as a whole.

    Attributes:
        action_space: the action space that goes with it.
        features: the name of each feature. Those without are `feature_0` and so on.
        context: the name of each number of the context.
    """

    def __init__(self, features: int | Sequence[str], context: int | Sequence[str] = 0) -> None:
        self.features = _names("features", features, "feature", minimum=1)
        self.context = _names("context", context, "context", minimum=0)
        names = self.features + self.context
        if len(set(names)) < len(names):
            twice = next(name for name in names if names.count(name) > 1)
            raise InputError(f"the name {twice!r} is given twice; each feature needs its own")
        parts: dict[str, spaces.Space[Any]] = {"candidates": Rows(len(self.features))}
        if self.context:
            parts["context"] = spaces.Box(-np.inf, np.inf, (len(self.context),), np.float32)
        super().__init__(parts)
        self.action_space = RowIndex()

    def __repr__(self) -> str:
        context = f", context={len(self.context)}" if self.context else ""
        return f"Candidates({len(self.features)}{context})"


def is_choice(observation_space: spaces.Space[Any], action_space: spaces.Space[Any]) -> bool:
    """Whether these are `Candidates` and its action space. One without the other is refused."""
    has_rows = isinstance(observation_space, Candidates)
    if has_rows and not isinstance(action_space, RowIndex):
        raise InputError(
            f"with space = {observation_space}, the action space must be space.action_space, "
            f"not {action_space}"
        )
    if not has_rows and (isinstance(action_space, RowIndex) or holds_rows(observation_space)):
        raise InputError(
            "Candidates must be the whole observation space; put other numbers in its context"
        )
    return has_rows


def refuse_candidates(space: spaces.Space[Any], what: str, advice: str = "") -> None:
    """For parts of Sojourn that need observations of one size."""
    if isinstance(space, Candidates | RowIndex):
        raise InputError(f"{what} cannot take candidate sets, whose size varies{advice}")


def holds_rows(space: spaces.Space[Any]) -> bool:
    if isinstance(space, spaces.Dict | spaces.Tuple):
        return any(map(holds_rows, space.values() if isinstance(space, spaces.Dict) else space))
    return isinstance(space, Rows)


def _names(argument: str, given: Any, stem: str, minimum: int) -> list[str]:
    is_count = isinstance(given, Integral | float)
    if not is_count and (
        isinstance(given, str | set)
        or not hasattr(given, "__len__")
        or not all(isinstance(name, str) and name for name in given)
    ):
        raise InputError(f"{argument} must be a count or a list of names, not {given!r}")
    count = whole_number(f"the number of {argument}", given if is_count else len(given), minimum)
    if count > MAX_FEATURES:
        raise InputError(f"{argument} can be {MAX_FEATURES:,} numbers at most, not {count:,}")
    return [f"{stem}_{i}" for i in range(count)] if is_count else list(map(str, given))
