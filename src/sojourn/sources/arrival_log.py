"""Between environments that speak one Python value at a time and the columns used elsewhere."""

from collections.abc import Iterable, Mapping
from typing import Any, TypeAlias

import numpy as np

from sojourn.core.errors import ContractError, warn
from sojourn.core.kpis import Kpis, read_kpis
from sojourn.core.nested import Array, Nested, map_leaves
from sojourn.sources.base import Arrivals
from sojourn.spaces.candidates import is_choice
from sojourn.spaces.choices import check_choice
from sojourn.spaces.masks import MASK_KEYS
from sojourn.spaces.packed import Columns
from sojourn.spaces.structure import Space, layout_of

Event: TypeAlias = tuple[float, float, float]  # a payment's start, end and amount

_FIELDS = 6  # of a row, as in `ArrivalLog.last`

# A row's flags are the bits of one number.
_FIRST, _TIMED, _TERMINATED, _TRUNCATED = _BITS = 1, 2, 4, 8
_FLAGS = np.array(_BITS)[:, None] & np.arange(16) > 0


class ArrivalLog:
    """Takes down arrivals one by one, and hands them over as columns.

    Attributes:
        last: the stream, observation, mask, reward, duration and flags of the latest.
    """

    last: tuple[Any, ...]

    def __init__(self, observation_space: Space, action_space: Space) -> None:
        self.observation_space = observation_space
        self._structure = layout_of(observation_space).structure
        self._is_choice = is_choice(observation_space, action_space)
        self.columns = Columns(observation_space, action_space)
        self._obs, self._masks = self.columns.obs, self.columns.masks
        self._has_started = False
        self._rows: list[Any] = []  # end to end: tuples would keep the garbage collector busy
        self._events: list[float] = []
        self._kpis: dict[int, Kpis] = {}
        self._scores: dict[int, float] = {}
        self._tallies: dict[int, list[float]] = {}

    def __len__(self) -> int:
        return len(self._rows) // _FIELDS

    def start(self, stream: int, obs: Any, mask: Any = None, time: float = 0.0) -> None:
        """`stream` begins an episode, at this `time` of its scenario, and needs a decision."""
        if not self._has_started:
            self._has_started = True
            _warn_of_undeclared_keys(self._structure, obs)
        self.add(stream, obs, mask, 0.0, time, None, _FIRST)

    def arrive(
        self,
        stream: int,
        obs: Any,
        mask: Any,
        reward: Any,
        duration: Any,
        terminated: Any = False,
        truncated: Any = False,
        events: Any = None,
        score: Any = None,
        kpis: Any = None,
    ) -> None:
        """The action of `stream` is over. None stands for whatever the environment left unsaid."""
        flags = (_TERMINATED if terminated else 0) | (_TRUNCATED if truncated else 0)
        kpis = None if kpis is None else read_kpis(kpis)
        score = _number('info["score"]', score) if flags and score is not None else None
        if type(reward) is not float:
            reward = _number("the reward", reward)
        if duration is None:
            duration = 1.0
        else:
            flags |= _TIMED
            if type(duration) is not float:
                duration = _number('info["duration"]', duration)
        if events is kpis is score is None:
            self.add(stream, obs, mask, reward, duration, None, flags)
            return
        row = len(self)
        lines = [] if events is None else read_events(row, events)
        self.add(stream, obs, mask, reward, duration, None, flags)
        self._events += lines
        if kpis is not None:
            self._kpis[row] = kpis
        if score is not None:
            self._scores[row] = score

    def add(
        self,
        stream: int,
        obs: Any,
        mask: Any,
        reward: float,
        duration: float,
        events: list[Event] | None,
        flags: int = _TIMED,
    ) -> None:
        """`arrive`, for a source that has worked out the pay itself. The episode goes on."""
        obs = self._obs.read(obs)
        if mask is not None:
            mask = self._masks.read(mask)
        if self._is_choice:
            check_choice(obs, mask, flags >= _TERMINATED)
        if events:
            row = len(self._rows) // _FIELDS
            for start, end, amount in events:
                self._events += row, start, end, amount
        self.last = last = stream, obs, mask, reward, duration, flags
        self._rows += last

    def add_tallies(self, tallies: list[float]) -> None:
        """To the last row."""
        self._tallies[len(self) - 1] = tallies

    def flush(self) -> Arrivals:
        """The arrivals since the last flush."""
        if not (rows := self._rows):
            obs = map_leaves(lambda leaf: np.zeros((0, *leaf.shape), leaf.dtype), self._structure)
            amounts, flags = np.zeros(0), np.zeros(0, bool)
            return Arrivals(np.zeros(0, int), obs, flags, amounts, amounts, flags, flags, flags)
        events, kpis, scores = self._events, self._kpis, self._scores
        self._rows, self._events, self._kpis, self._scores = [], [], {}, {}
        stream, obs, masks, reward, duration, bits = [rows[i::_FIELDS] for i in range(_FIELDS)]
        count, flags = len(stream), _FLAGS.take(bytearray(bits), axis=1)
        return Arrivals(
            np.fromiter(stream, np.int64, count),
            self._obs.stack(obs),
            flags[0],
            np.fromiter(reward, float, count),
            np.fromiter(duration, float, count),
            flags[1],
            flags[2],
            flags[3],
            self._masks.stack(masks),
            np.array([scores.get(row, np.nan) for row in range(count)]) if scores else None,
            events_array(events),
            np.array([kpis.get(row) for row in range(count)]) if kpis else None,
            self._take_tallies(count) if self._tallies else None,
        )

    def _take_tallies(self, count: int) -> Array:
        by_row, self._tallies = self._tallies, {}
        tallies = np.zeros((count, len(next(iter(by_row.values())))))
        tallies[list(by_row)] = list(by_row.values())
        return tallies


def _warn_of_undeclared_keys(structure: Nested, obs: Any) -> None:
    if isinstance(structure, dict) and isinstance(obs, Mapping):
        for key in obs:
            if key in structure:
                _warn_of_undeclared_keys(structure[key], obs[key])
            elif key not in MASK_KEYS:
                warn(
                    f"the observation has the key {key!r}, and its space has not: no policy sees it"
                )


def read_events(row: int, events: Iterable[Any]) -> list[float]:
    """One row's lines of `Arrivals.events`, end to end. An empty list still claims its row."""
    try:
        lines = [number for start, end, amount in events for number in (row, start, end, amount)]
    except (TypeError, ValueError):
        raise ContractError(
            f'info["reward_events"] must be a list of (start, end, amount), not {events!r}'
        ) from None
    return lines or [row, 0.0, 0.0, 0.0]


def events_array(numbers: list[float]) -> Array | None:
    """`Arrivals.events`, from its lines end to end."""
    try:
        return np.fromiter(numbers, float, len(numbers)).reshape(-1, 4) if numbers else None
    except (TypeError, ValueError) as error:
        raise ContractError(f'info["reward_events"] must hold numbers: {error}') from None


def _number(name: str, value: Any) -> float:
    try:
        return float(value.item() if type(value) is np.ndarray else value)
    except (TypeError, ValueError):
        raise ContractError(f"{name} must be one number, not {value!r}") from None
