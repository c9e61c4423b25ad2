"""A decision as a tree sees it: named numbers to ask about, and the parts of an action to set."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from gymnasium import spaces

from sojourn.core.errors import InputError
from sojourn.core.nested import Array, Nested, leaves
from sojourn.spaces.actions import ActionCodec
from sojourn.spaces.names import count_numbers, feature_paths
from sojourn.spaces.structure import Space, choices_of, parts_of

MAX_FEATURES = 5000


class Feature(NamedTuple):
    name: str
    code: str  # the Python that picks it out of `obs`
    spans_0_to_1: bool


class Choice(NamedTuple):
    """One discrete part of an action."""

    name: str
    labels: list[str]
    first: int  # the value of its first option
    offset: int  # where its flags begin in a mask


class Control(NamedTuple):
    """One continuous part of an action."""

    name: str
    low: float
    high: float
    is_whole: bool


def features_of(space: Space, names: Sequence[str] | None) -> list[Feature]:
    if (count := count_numbers(space)) > MAX_FEATURES:
        raise InputError(
            f"an observation has {count:,} numbers, and explain takes {MAX_FEATURES:,} at most: "
            "a small tree cannot say what a policy makes of a picture"
        )
    paths = list(feature_paths(space))
    flags = np.concatenate([_spans_0_to_1(part) for part in leaves(parts_of(space))]).tolist()
    return list(map(Feature, _distinct(names or paths), paths, flags))


def feature_values(obs: Nested) -> Array:
    """Shape (rows, features)."""
    return np.hstack([leaf.reshape(len(leaf), -1) for leaf in leaves(obs)], dtype=np.float64)


class ActionParts:
    """The choices and the controls in an action, each in the order of `ActionCodec`."""

    def __init__(self, space: Space, names: Sequence[str] | None) -> None:
        self.space, self._codec = space, ActionCodec(space)
        self.choices: list[Choice] = []
        self.controls: list[Control] = []
        paths = ("action" + path.removeprefix("obs") for path in feature_paths(space))
        offset = 0
        for part in leaves(parts_of(space)):
            for size, first in np.transpose(choices_of(part)).tolist():
                path = next(paths)
                numbered = [f"{path} = {first + option}" for option in range(size)]
                labels = list(names[offset : offset + size]) if names else numbered
                self.choices.append(Choice(path, labels, first, offset))
                offset += size
            if isinstance(part, spaces.Box):
                for low, high in zip(
                    part.low.ravel().tolist(), part.high.ravel().tolist(), strict=True
                ):
                    path = next(paths)
                    name = names[self.width + len(self.controls)] if names else path
                    self.controls.append(Control(name, low, high, part.dtype.kind != "f"))

    @property
    def width(self) -> int:
        """Of a mask."""
        return int(self._codec.branches.sum())

    @property
    def offsets(self) -> Array:
        return np.array([choice.offset for choice in self.choices], int)

    def split(self, actions: Nested) -> tuple[Array, Array]:
        """The choices, which count from 0, and the controls, in the environment's own units."""
        choices, controls = self._codec.encode(actions)
        return choices, self._codec.centre + self._codec.radius * controls


def _spans_0_to_1(part: Space) -> Array:
    if isinstance(part, spaces.Box):
        return np.ravel((part.low == 0) & (part.high == 1))
    sizes, firsts = choices_of(part)
    return np.asarray((sizes == 2) & (firsts == 0))


def _distinct(names: Sequence[str]) -> list[str]:
    counts = Counter(names)
    return [name if counts[name] == 1 else f"{name} [{i}]" for i, name in enumerate(names)]
