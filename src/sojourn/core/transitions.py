"""Completed decisions in columns: the type that every stage hands to the next."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from sojourn.core.errors import InputError
from sojourn.core.nested import Array, Layout, Nested, concatenate, leaves, map_leaves, take
from sojourn.core.ragged import is_ragged

_BLANKS = {"mask": True, "next_mask": True, "kpis": None, "restarted": False, "tallies": 0}


class Transitions:
    """Completed decisions, one a row. Rows of one stream are in order; streams may interleave.

    Attributes:
        obs: what was seen: an array, or dicts and tuples of arrays. Sets of candidates, and their
            masks, are in an array of objects with one array for each decision.
        action: what was done, in the same form.
        next_obs: what that led to. At an episode's end, its true final observation.
        reward: the plain, undiscounted total of the action.
        terminated: the episode really ended.
        truncated: the episode was cut short. Default false.
        duration: how long the action took. Default 1.
        discounted_reward: what the action earned, discounted to its start. Default `reward`.
        stream: which agent in which environment decided. Default 0.
        mask: true for the actions allowed at `obs`. None allows all.
        next_mask: the same at `next_obs`.
        score: on an episode's last row, its score. None or NaN means the sum of its rewards.
        memo: what the acting policy noted for its own use, such as a log-probability, or None.
    """

    __slots__ = (  # noqa: RUF023 (in the order that a reader expects)
        "obs", "action", "reward", "next_obs", "terminated", "truncated", "duration",
        "discounted_reward", "stream", "mask", "next_mask", "score", "memo", "kpis",
        "restarted", "tallies", "in_warmup",
    )  # fmt: skip

    def __init__(
        self,
        *,
        obs: Nested,
        action: Nested,
        reward: ArrayLike,
        next_obs: Nested,
        terminated: ArrayLike,
        truncated: ArrayLike | None = None,
        duration: ArrayLike | None = None,
        discounted_reward: ArrayLike | None = None,
        stream: ArrayLike | None = None,
        mask: ArrayLike | None = None,
        next_mask: ArrayLike | None = None,
        score: ArrayLike | None = None,
        memo: ArrayLike | None = None,
    ) -> None:
        self.reward = _converted("reward", reward, np.float64)
        if self.reward.ndim != 1:
            raise InputError(f"reward must have shape (rows,), not {self.reward.shape}")
        rows = len(self.reward)

        def column(name: str, values: ArrayLike | None, default: Array) -> Array:
            if values is None:
                return default
            array = _converted(name, values, default.dtype)
            if array.shape != (rows,):
                raise InputError(f"{name} has shape {array.shape}, but reward has {(rows,)}")
            return array

        self.obs = _batch("obs", obs, rows)
        self.action = _batch("action", action, rows)
        self.next_obs = _batch("next_obs", next_obs, rows)
        self.terminated = column("terminated", terminated, np.zeros(rows, bool))
        self.truncated = column("truncated", truncated, np.zeros(rows, bool))
        self.duration = column("duration", duration, np.ones(rows))
        self.discounted_reward = column("discounted_reward", discounted_reward, self.reward)
        self.stream = column("stream", stream, np.zeros(rows, np.int64))
        self.mask = _mask("mask", mask, rows)
        self.next_mask = _mask("next_mask", next_mask, rows)
        self.score = None if score is None else column("score", score, self.reward)
        self.memo: Array | None = None if memo is None else _batch("memo", memo, rows)
        self.kpis: Array | None = None  # for each row a dict of what it reported, or None
        self.restarted: Array | None = None  # true where `next_obs` begins another episode
        self.tallies: Array | None = None  # as `tallies_in` reads them
        self.in_warmup: Array | None = None  # true where the action was over before anything counts
        self._check_values()

    def _check_values(self) -> None:
        for name, valid, rule in [
            ("reward", np.isfinite(self.reward), "finite"),
            ("discounted_reward", np.isfinite(self.discounted_reward), "finite"),
            ("duration", np.isfinite(self.duration) & (self.duration >= 0), "finite, 0 or more"),
            ("stream", self.stream >= 0, "0 or more"),
        ]:
            if not valid.all():
                row = int(valid.argmin())
                raise InputError(f"{name}[{row}] is {getattr(self, name)[row]}; it must be {rule}")
        obs, next_obs = (map_leaves(_sample_of, each) for each in (self.obs, self.next_obs))
        Layout.of(obs).pack(next_obs, "next_obs")

    @classmethod
    def concatenate(cls, batches: Sequence["Transitions"]) -> "Transitions":
        """The rows of all `batches`, in order."""
        if not batches:
            raise InputError("batches is empty: there is nothing to concatenate")
        if len(batches) == 1:
            return batches[0]
        columns = {}
        for name in cls.__slots__:
            parts = [getattr(batch, name) for batch in batches]
            example = next((part for part in parts if part is not None), None)
            if example is None:
                continue
            for i, part in enumerate(parts):
                if part is None:
                    blank = _BLANKS.get(name, np.nan)
                    parts[i] = np.full((len(batches[i]), *example.shape[1:]), blank, example.dtype)
            columns[name] = concatenate(parts)
        return unchecked_transitions(**columns)

    @property
    def ended(self) -> Array:
        """True on the last row of an episode, whichever way it ended."""
        ended: Array = self.terminated | self.truncated
        return ended

    def __len__(self) -> int:
        return len(self.reward)

    def __getitem__(self, rows: Any) -> "Transitions":
        """The chosen rows, as `Transitions`."""
        if isinstance(rows, int | np.integer):
            rows = [rows]
        return unchecked_transitions(
            **{name: take(getattr(self, name), rows) for name in self.__slots__}
        )

    def __repr__(self) -> str:
        return f"<Transitions: {len(self)} decisions, {int(self.ended.sum())} episode ends>"


def unchecked_transitions(**columns: Any) -> Transitions:
    """Skip conversions and checks, for callers whose columns have passed them already."""
    batch = object.__new__(Transitions)
    for name in Transitions.__slots__:
        setattr(batch, name, columns.get(name))
    return batch


def count_streams(stream: Array) -> int:
    """One more than the highest stream. On short arrays, `argmax` is far quicker than `max`."""
    return stream.item(stream.argmax()) + 1 if len(stream) else 0


def by_stream(stream: Array) -> Array:
    """The rows in order of stream, and within each in order of time."""
    narrow = np.uint16 if count_streams(stream) <= 2**16 else np.int64  # 16 bits sort by radix
    return np.argsort(stream.astype(narrow), kind="stable")


def _sample_of(leaf: Array) -> Array:
    """No rows, in the form that its rows have."""
    return (leaf[0] if is_ragged(leaf) and len(leaf) else leaf)[:0]


def _converted(name: str, values: Any, dtype: DTypeLike | None = None) -> Array:
    try:
        return np.asarray(values, dtype)
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} is not an array of numbers: {error}") from None


def _batch(name: str, values: Nested, rows: int) -> Nested:
    nested = dict(values) if isinstance(values, Mapping) else values
    batch = map_leaves(lambda leaf: _converted(name, leaf), nested)
    for leaf in leaves(batch):
        if leaf.shape[:1] != (rows,):
            raise InputError(f"{name} has shape {leaf.shape}, but reward has {rows} rows")
        is_sets = is_ragged(leaf) and all(getattr(each, "ndim", 0) == 2 for each in leaf)
        if leaf.dtype.kind not in "biuf" and not (is_sets and rows):
            raise InputError(f"{name} must hold numbers, not dtype {leaf.dtype}")
    return batch


def _mask(name: str, values: ArrayLike | None, rows: int) -> Array | None:
    if values is None:
        return None
    if is_ragged(values) and len(values) == rows:  # type: ignore[arg-type]
        return np.asarray(values)
    mask = _converted(name, values, bool)
    if mask.ndim != 2 or len(mask) != rows:
        raise InputError(f"{name} must have shape ({rows}, actions), not {mask.shape}")
    return mask
