"""What people call the numbers in an observation, and the actions."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import msgspec
import numpy as np
from gymnasium import spaces

from sojourn.core.errors import ContractError, warn
from sojourn.core.nested import Nested, leaves, map_leaves
from sojourn.spaces.actions import ActionCodec
from sojourn.spaces.candidates import Candidates, Rows
from sojourn.spaces.questions import QUESTIONS_KEY, Question
from sojourn.spaces.structure import Space, branches_of, parts_of


class Names(msgspec.Struct, frozen=True, omit_defaults=True):
    """Either is None if the environment gave none.

    Attributes:
        features: one for each number of an observation, part after part, in C order.
        actions: one for each discrete choice, in the order of a mask, and then for each control.
        questions: those of a `Model`, one for each role.
    """

    features: list[str] | None = None
    actions: list[str] | None = None
    questions: list[Question] = []


def read_names(metadata: Mapping[str, Any], observation_space: Space, action_space: Space) -> Names:
    counts = {
        "feature_names": count_numbers(observation_space),
        "action_names": count_actions(action_space),
    }
    found = []
    for key, count in counts.items():
        given = metadata.get(key)
        if given is None and key == "feature_names" and isinstance(observation_space, Candidates):
            given = observation_space.features + observation_space.context
        if given is not None and (
            isinstance(given, str) or not isinstance(given, Sequence | np.ndarray)
        ):
            raise ContractError(f"{key} must be a list of names, not {given!r}")
        if given is not None and len(given) != count:
            raise ContractError(f"{key} has {len(given)} names, but its space needs {count}")
        found.append(None if given is None else list(map(str, given)))
    return Names(found[0], found[1])


def fitting_names(
    metadata: Mapping[str, Any], observation_space: Space, action_space: Space
) -> Names:
    """A wrapper passes its env's metadata on, even if it has changed the spaces that it names."""
    found = {}
    for field, key in [("features", "feature_names"), ("actions", "action_names")]:
        try:
            names = read_names({key: metadata.get(key)}, observation_space, action_space)
            found[field] = getattr(names, field)
        except ContractError as error:
            warn(f"{error}, so they are not used")
    return Names(**found, questions=metadata.get(QUESTIONS_KEY, []))


def count_numbers(space: Space) -> int:
    """In one observation; of candidates, in one row and the context."""
    parts = leaves(parts_of(space))
    return sum(part.width if isinstance(part, Rows) else int(np.prod(part.shape)) for part in parts)


def count_actions(space: Space) -> int:
    boxes = (part for part in leaves(parts_of(space)) if isinstance(part, spaces.Box))
    return int(branches_of(space).sum()) + sum(box.low.size for box in boxes)


def feature_paths(space: Space) -> Iterator[str]:
    """For each number of an observation, the Python that picks it out, such as obs['a'][0]."""
    for path, part in named_parts(parts_of(space), "obs"):
        for index in np.ndindex(part.shape):
            yield path + "".join(f"[{i}]" for i in index)


def named_parts(parts: Nested, name: str) -> Iterator[tuple[str, Any]]:
    if isinstance(parts, dict | tuple):
        for key, part in parts.items() if isinstance(parts, dict) else enumerate(parts):
            yield from named_parts(part, f"{name}[{key!r}]")
    else:
        yield name, parts


def describe_action(action: Nested, space: Space, names: Sequence[str] | None) -> str:
    """One action in a few words: by its names if there are any, and else by its numbers."""
    if not names:
        values = (value for leaf in leaves(action) for value in np.ravel(leaf)[:8].tolist())
        return " ".join(_short_number(v) if isinstance(v, float) else f"{v:d}" for v in values)
    codec, parts = ActionCodec(space), parts_of(space)
    batch = map_leaves(lambda _, value: np.asarray(value)[None], parts, action)
    flags = codec.encode(batch)[0][0] + codec.branches.cumsum() - codec.branches
    pairs = zip(leaves(parts), leaves(batch), strict=True)
    controls = [v for part, values in pairs if isinstance(part, spaces.Box) for v in values.ravel()]
    labels = names[len(names) - len(controls) :]
    settings = (
        f"{name} {_short_number(value)}" for name, value in zip(labels, controls, strict=True)
    )
    return ", ".join([*(names[flag] for flag in flags), *settings])


def _short_number(value: float) -> str:
    return f"{value:.0f}" if 10 <= abs(value) < 1e6 else f"{value:.2g}"
