"""Any supported action, seen as some discrete choices and some continuous controls."""

from typing import Any

import numpy as np
from gymnasium import spaces

from sojourn.core.jit import compiled_as, helper, kernel
from sojourn.core.nested import Array, Nested, leaves, map_leaves
from sojourn.spaces.candidates import RowIndex, refuse_candidates
from sojourn.spaces.choices import RowCodec
from sojourn.spaces.structure import Space, branches_of, choices_of, parts_of

ALL_ALLOWED = np.zeros((0, 0), bool)  # a kernel's form of the mask None

_NO_BOUND = 1e9  # environments write "unbounded" as 1e9, as 2**31 or as the largest float
_LOWEST_SCORE, _FORBIDDEN_SCORE = (np.array(x, np.float32) for x in (-1e38, -2e38))
_LARGEST_INT = np.nextafter(2.0**63, 0)  # the largest int64 would round up, and overflow


def codec_of(space: Space) -> "ActionCodec | RowCodec":
    return RowCodec() if isinstance(space, RowIndex) else ActionCodec(space)


def has_bounded_controls(space: Space) -> bool:
    """Whether all of an action is continuous, and lies between two real bounds."""
    return all(
        isinstance(part, spaces.Box)
        and bool((part.high.astype(float) - part.low < _NO_BOUND / 2).all())
        for part in leaves(parts_of(space))
    )


class ActionCodec:
    """Turns choices, which count from 0, and controls, which span -1 to 1, into actions and back.

    A control with one bound spans the stretch just inside it, and may go as far as it likes.
    One whose bounds are equal is not free: it is always 0, and there is nothing to learn about it.
    """

    def __init__(self, space: Space) -> None:
        refuse_candidates(space, "this wrapper, algorithm or export")
        self._parts = parts_of(space)
        self.branches = branches_of(space)
        self._starts = np.concatenate([choices_of(part)[1] for part in leaves(self._parts)])
        boxes = [part for part in leaves(self._parts) if isinstance(part, spaces.Box)]
        self.low = np.concatenate([np.zeros(0), *(box.low.ravel() for box in boxes)])
        self.high = np.concatenate([np.zeros(0), *(box.high.ravel() for box in boxes)])
        self.centre, self.radius = self.declared_range()
        # A lone bound is the only hint of where the actions lie, and how far apart.
        is_wide = self.high - self.low >= _NO_BOUND / 2
        has_low, has_high = (~is_wide | (abs(x) < _NO_BOUND) for x in (self.low, self.high))
        self.centre[~(has_low & has_high)], self.radius[~(has_low & has_high)] = 0, 1
        for bound, inward, is_lone in [
            (self.low, 1, has_low & ~has_high & (self.low > -1)),
            (self.high, -1, has_high & ~has_low & (self.high < 1)),
        ]:
            self.radius[is_lone] = np.maximum(abs(bound[is_lone]) / 2, 1)
            self.centre[is_lone] = bound[is_lone] + inward * self.radius[is_lone]
        self.controls, self.is_free = len(self.low), self.low < self.high
        self.centre[~self.is_free] = self.low[~self.is_free]
        self.width = int(self.branches.sum()) + self.controls  # of a network's outputs
        # The usual spaces need no cutting apart, and no rounding.
        self._dtype, self._batch_shape = space.dtype, (-1, *(space.shape or ()))
        self._has_starts = bool(self._starts.any())
        self._is_one_array = self._parts is space and bool(
            np.dtype(space.dtype).kind == "f" if self.controls else len(self.branches)
        )

    def declared_range(self) -> tuple[Array, Array]:
        """The centre and radius of each control that has two bounds, and else 0 and 1."""
        bounded = (abs(self.low) < 1e30) & (abs(self.high) < 1e30) & (self.low < self.high)
        low, high = np.where(bounded, self.low, -1), np.where(bounded, self.high, 1)
        return (high + low) / 2, (high - low) / 2

    def decode(self, choices: Array, controls: Array | None = None) -> Nested:
        """A batch of actions as the environment takes them, clipped to their bounds."""
        if self.controls:
            controls = _scaled(controls, self.centre, self.radius, self.low, self.high)
        return self.assemble(choices, controls)

    def assemble(self, choices: Array, controls: Any) -> Nested:
        """`decode`, for controls that are in the environment's units already."""
        if self._is_one_array:
            values = (
                controls
                if self.controls
                else choices + self._starts
                if self._has_starts
                else choices
            )
            return values.astype(self._dtype, copy=False).reshape(self._batch_shape)
        pending = {False: choices + self._starts, True: controls}

        def next_part(part: Space) -> Nested:
            is_box, shape = isinstance(part, spaces.Box), part.shape or ()
            size = int(np.prod(shape)) if shape else 1
            values, pending[is_box] = pending[is_box][:, :size], pending[is_box][:, size:]
            if is_box and np.dtype(part.dtype).kind != "f":
                values = values.round().clip(-_LARGEST_INT, _LARGEST_INT)
            return values.astype(part.dtype).reshape(len(choices), *shape)

        return map_leaves(next_part, self._parts)

    def encode(self, actions: Nested) -> tuple[Array, Array]:
        """The choices and the controls in a batch of actions."""
        rows = len(next(leaves(actions)))
        columns: dict[bool, list[Array]] = {kind: [np.zeros((rows, 0))] for kind in (False, True)}
        for part, values in zip(leaves(self._parts), leaves(actions), strict=True):
            columns[isinstance(part, spaces.Box)].append(values.reshape(rows, -1))
        choices, controls = (np.concatenate(columns[kind], axis=1) for kind in (False, True))
        return choices.astype(np.int64) - self._starts, (controls - self.centre) / self.radius

    def fault_in(
        self, actions: Nested, mask: Array | None, obs: Nested = None
    ) -> tuple[int, str] | None:
        """The first row whose action is outside the space or forbidden, and what it does wrong."""
        choices, controls = self.encode(actions)
        sound = ((choices >= 0) & (choices < self.branches)).all(1) & np.isfinite(controls).all(1)
        reason = "is not in the action space"
        if sound.all() and mask is not None:
            flags = choices + (self.branches.cumsum() - self.branches)
            sound, reason = np.take_along_axis(mask, flags, 1).all(1), "the mask forbids"
        if sound.all():
            return None
        row = int(sound.argmin())
        action = map_leaves(lambda leaf: leaf[row].tolist(), actions)
        return row, f"chose the action {action}, which {reason}"

    def random(
        self, rows: int, mask: Array | None, rng: np.random.Generator, obs: Nested = None
    ) -> Nested:
        """Actions drawn evenly from those allowed."""
        draws = rng.random((rows, int(self.branches.sum())))
        return self.decode(self.best(draws, mask), rng.uniform(-1, 1, (rows, self.controls)))

    def any_allowed(self, rows: int, mask: Array | None) -> Nested:
        choices = self.best(np.zeros((rows, int(self.branches.sum()))), mask)
        return self.decode(choices, np.zeros((rows, self.controls)))

    def best(self, scores: Array, mask: Array | None) -> Array:
        """In each branch, the allowed choice with the highest score."""
        return _best(scores, ALL_ALLOWED if mask is None else mask, self.branches)

    def best_actions(self, outputs: Array, mask: Array | None) -> Nested:
        """From a score for every choice, and then the controls."""
        controls = outputs[:, -self.controls :] if self.controls else None
        return self.decode(self.best(outputs, mask), controls)


def ranking(scores: Any, mask: Any) -> Any:
    """`scores`, such that an allowed choice beats a forbidden one even with NaN or -inf."""
    ranks = np.fmax(scores, _LOWEST_SCORE)
    return ranks if mask is None else np.where(mask, ranks, _FORBIDDEN_SCORE)


@kernel
def _best_kernel(scores: Array, mask: Array, branches: Array) -> Array:
    """Columns past the branches are ignored. Even where scores are NaN, the choice is allowed."""
    choices = np.zeros((len(scores), len(branches)), np.int64)
    for row in range(len(scores)):
        start = 0
        for branch in range(len(branches)):
            best = -1
            for i in range(start, start + branches[branch]):
                is_allowed = not len(mask) or mask[row, i]
                if is_allowed and (best < 0 or scores[row, i] > scores[row, best]):
                    best = i
            choices[row, branch] = max(best - start, 0)
            start += branches[branch]
    return choices


@compiled_as(_best_kernel)
def _best(scores: Array, mask: Array, branches: Array) -> Array:
    sizes, choices = branches.tolist(), np.empty((len(scores), len(branches)), np.int64)
    ranks, start = ranking(scores[:, : sum(sizes)], mask if len(mask) else None), 0
    for branch, size in enumerate(sizes):
        choices[:, branch] = ranks[:, start : (start := start + size)].argmax(axis=1)
    return choices


@kernel
def scale_kernel(controls: Any, centre: Array, radius: Array, low: Array, high: Array) -> Array:
    values = np.empty(controls.shape)
    for row in range(len(values)):
        for i in range(len(centre)):
            values[row, i] = scaled_control(controls[row, i], centre[i], radius[i], low[i], high[i])
    return values


@helper
def scaled_control(control: float, centre: float, radius: float, low: float, high: float) -> float:
    value = centre + radius * control
    return low if value < low else high if value > high else value


@compiled_as(scale_kernel)
def _scaled(controls: Any, centre: Array, radius: Array, low: Array, high: Array) -> Array:
    values: Array = np.minimum(np.maximum(centre + radius * controls, low), high)
    return values
