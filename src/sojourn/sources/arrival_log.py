"""Between environments that speak one Python value at a time and the columns used elsewhere."""

from collections.abc import Iterable, Mapping
from itertools import chain
from typing import Any

import numpy as np

from sojourn.core.errors import ContractError, warn
from sojourn.core.kpis import Kpis, read_kpis
from sojourn.core.nested import Array, Leaf, Nested, map_leaves
from sojourn.sources.base import Arrivals
from sojourn.spaces.candidates import is_choice
from sojourn.spaces.choices import check_choice
from sojourn.spaces.masks import MASK_KEYS, mask_reader
from sojourn.spaces.structure import Space, layout_of
from sojourn.spaces.values import read_obs, stack_obs


class ArrivalLog:
    """Takes down arrivals one by one, and hands them over as columns."""

    def __init__(self, observation_space: Space, action_space: Space) -> None:
        self.observation_space = observation_space
        self._structure = layout_of(observation_space).structure
        self._is_choice = is_choice(observation_space, action_space)
        self.masks = mask_reader(action_space)
        self._has_started = False
        self._rows: list[tuple[Any, ...]] = []
        self._events: list[tuple[Any, ...]] = []
        self._kpis: dict[int, Kpis] = {}

    def __len__(self) -> int:
        return len(self._rows)

    def start(self, stream: int, obs: Any, mask: Any = None) -> None:
        """`stream` begins an episode and needs its first decision."""
        if not self._has_started:
            self._has_started = True
            _warn_of_undeclared_keys(self._structure, obs)
        obs, mask = read_obs(self._structure, obs), self.masks.read(mask)
        if self._is_choice:
            check_choice(obs, mask)
        self._rows.append((stream, obs, mask, True, 0.0, None, False, False, None))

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
        if kpis is not None:
            self._kpis[len(self._rows)] = read_kpis(kpis)
        if events is not None:
            self._events += read_events(len(self._rows), events)
        obs, mask = read_obs(self._structure, obs), self.masks.read(mask)
        if self._is_choice:
            check_choice(obs, mask, terminated or truncated)
        if type(reward) is not float:
            reward = _number("the reward", reward)
        if duration is not None and type(duration) is not float:
            duration = _number('info["duration"]', duration)
        if score is not None:
            score = _number('info["score"]', score) if terminated or truncated else None
        self._rows.append(
            (stream, obs, mask, False, reward, duration, bool(terminated), bool(truncated), score)
        )

    def flush(self) -> Arrivals:
        """The arrivals since the last flush."""
        rows, events, kpis = self._rows, self._events, self._kpis
        self._rows, self._events, self._kpis = [], [], {}
        if not rows:
            obs = map_leaves(lambda leaf: np.zeros((0, *leaf.shape), leaf.dtype), self._structure)
            amounts, flags = np.zeros(0), np.zeros(0, bool)
            return Arrivals(np.zeros(0, int), obs, flags, amounts, amounts, flags, flags, flags)
        stream, obs, masks, first, reward, duration, terminated, truncated, score = zip(
            *rows, strict=True
        )
        return Arrivals(
            stream=np.array(stream),
            obs=np.array(obs) if type(self._structure) is Leaf else stack_obs(self._structure, obs),
            first=np.array(first),
            reward=np.array(reward),
            duration=np.array([1.0 if value is None else value for value in duration]),
            timed=np.array([value is not None for value in duration]),
            terminated=np.array(terminated),
            truncated=np.array(truncated),
            mask=self.masks.stack(masks),
            score=None if score.count(None) == len(score) else np.array(score, float),
            events=events_array(events),
            kpis=np.array([kpis.get(row) for row in range(len(rows))]) if kpis else None,
        )


def _warn_of_undeclared_keys(structure: Nested, obs: Any) -> None:
    if isinstance(structure, dict) and isinstance(obs, Mapping):
        for key in obs:
            if key in structure:
                _warn_of_undeclared_keys(structure[key], obs[key])
            elif key not in MASK_KEYS:
                warn(
                    f"the observation has the key {key!r}, and its space has not: no policy sees it"
                )


def read_events(row: int, events: Iterable[Any]) -> list[tuple[Any, ...]]:
    """The lines for one row of `Arrivals.events`. An empty list still claims its row."""
    try:
        lines = [(row, start, end, amount) for start, end, amount in events]
    except (TypeError, ValueError):
        raise ContractError(
            f'info["reward_events"] must be a list of (start, end, amount), not {events!r}'
        ) from None
    return lines or [(row, 0.0, 0.0, 0.0)]


def events_array(lines: list[tuple[Any, ...]]) -> Array | None:
    try:
        return np.fromiter(chain.from_iterable(lines), float).reshape(-1, 4) if lines else None
    except (TypeError, ValueError) as error:
        raise ContractError(f'info["reward_events"] must hold numbers: {error}') from None


def _number(name: str, value: Any) -> float:
    try:
        return float(value.item() if type(value) is np.ndarray else value)
    except (TypeError, ValueError):
        raise ContractError(f"{name} must be one number, not {value!r}") from None
