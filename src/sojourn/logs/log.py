"""A log of decisions, and its way between an OAR frame and a run file."""

import math
from collections.abc import Collection
from dataclasses import dataclass, field, replace
from typing import Any, Self

import msgspec
import numpy as np
import pandas as pd

from sojourn.core.discount import DEFAULT_GAMMA, RewardTiming, discounted_rewards
from sojourn.core.errors import InputError
from sojourn.core.jit import kernel
from sojourn.core.nested import Array, Nested, map_leaves, take
from sojourn.core.transitions import Transitions
from sojourn.logs.coding import Coding
from sojourn.logs.tables.files import MAX_COLUMNS
from sojourn.oar.dates import EpisodeDates, TimeUnit, episode_levels, parse_time_unit, unit_name
from sojourn.oar.rtg import lost_share
from sojourn.oar.rules import row_namer
from sojourn.oar.schemas import OARSchema
from sojourn.oar.signals import (
    DURATION,
    MASK_PREFIX,
    REWARD_AT_END,
    build_frame,
    columns_of,
    floats,
    terminations,
)
from sojourn.spaces.description import build_space, describe_space
from sojourn.spaces.structure import branches_of
from sojourn.store.header import Derivation, Header, Origin

NO_ENDS = (
    "no episode is marked as ended, so each is valued as if it went on for ever; "
    "if they do end, add --all-ended or --terminated (term1 in an OAR frame)"
)


class _Attrs(msgspec.Struct):
    """What `to_frame` leaves in `attrs`, so that the way back ends at the same spaces."""

    env: str
    env_options: dict[str, Any]
    gamma: float
    observation_space: dict[str, Any]
    action_space: dict[str, Any]
    obs: dict[str, list[Any] | None]
    action: dict[str, list[Any] | None]
    time_unit: str | None


@dataclass(frozen=True)
class Log:
    """Whole episodes, one after another, with names for their columns."""

    rows: Transitions
    obs: Coding
    action: Coding
    gamma: float
    env: str
    origin: Origin
    env_options: dict[str, Any] = field(default_factory=dict)

    @classmethod
    def of_run(cls, header: Header, rows: Transitions) -> Self:
        obs, action = codings_of(header)
        origin = header.origin or Origin(obs=obs.columns, action=action.columns)
        return cls(rows, obs, action, header.gamma, header.env, origin, header.env_options)

    @classmethod
    def of_frame(
        cls,
        frame: pd.DataFrame,
        *,
        gamma: float | None = None,
        time_unit: TimeUnit | None = None,
        timing: RewardTiming | None = None,
        name: str = "OAR frame",
        payments: Array | None = None,
        amounts: Collection[str] = (),
        derivation: Derivation | None = None,
    ) -> Self:
        """`payments` time the rewards exactly, with rows counted by episode and date."""
        OARSchema.validate(frame, inplace=True)
        if frame.empty:
            raise InputError("the log has no rows")
        dates, attrs = EpisodeDates(frame), _attrs_of(frame)
        unit = parse_time_unit(dates.unit_if_unstated() if time_unit is None else time_unit)
        durations = dates.durations(unit)
        gamma = default_gamma(frame, unit, durations) if gamma is None else gamma

        before, after = _observed(frame, "obs0"), _observed(frame, "obs1")
        actions = columns_of(frame, "act0")
        if attrs and list(before) == list(attrs.obs):
            obs = Coding(build_space(attrs.observation_space), attrs.obs)
        else:
            both = {
                k: pd.concat([c, after[k].dropna()], ignore_index=True) if k in after else c
                for k, c in before.items()
            }
            obs = Coding.of_observations(both)
        if attrs and list(actions) == list(attrs.action):
            action = Coding(build_space(attrs.action_space), attrs.action)
        else:
            flags = sum(key.startswith(MASK_PREFIX) for key in columns_of(frame, "obs0"))
            action = Coding.of_actions(actions, flags, amounts)

        order, last = dates.order, dates.last
        terminated = terminations(frame)[order]
        states = take(obs.to_arrays(before, len(frame), row_namer(frame)), order)
        next_states, stated = _next_states(frame, obs, states, dates)
        rewards = columns_of(frame, "rew1")
        reward = np.sum([floats(column) for column in rewards.values()], axis=0)[order]
        discounted = discounted_rewards(gamma, reward, durations, timing or "start", payments)
        at_end = columns_of(frame, REWARD_AT_END[0]).get(REWARD_AT_END[1])
        if at_end is not None and timing is None:
            discounted = reward - floats(at_end)[order] * lost_share(gamma, durations)
        width = int(branches_of(action.space).sum())
        rows = Transitions(
            obs=states,
            action=take(action.to_arrays(actions, len(frame), row_namer(frame)), order),
            reward=reward,
            next_obs=next_states,
            terminated=terminated,
            truncated=last & ~terminated,
            duration=durations,
            discounted_reward=discounted,
            mask=take(mask_in(columns_of(frame, "obs0"), width), order),
            next_mask=take(mask_in(columns_of(frame, "obs1"), width), order),
        )
        origin = Origin(
            obs=obs.columns,
            action=action.columns,
            reward=" + ".join(rewards).replace(" + -", " - "),
            derivation=derivation,
            episodes=_episode_names(frame.index[order[last]]),
            time_unit=unit_name(unit) or (attrs.time_unit if attrs and unit == 1 else None),
            open_ends=bool((rows.truncated & ~stated).any()),
        )
        env, options = (attrs.env, attrs.env_options) if attrs else (f"<{name}>", {})
        return cls(rows, obs, action, gamma, env, origin, options)

    def with_gamma(self, gamma: float) -> Self:
        """Exact for rewards paid at an action's start or end, and close for those in between."""
        if gamma == self.gamma:
            return self
        rows = self.rows[:]
        rows.discounted_reward = rows.reward - self._reward_at_end() * lost_share(
            gamma, rows.duration
        )
        return replace(self, rows=rows, gamma=gamma)

    def in_unit(self, time_unit: TimeUnit) -> Self:
        """The same log on a clock that counts in `time_unit`."""
        unit, own = parse_time_unit(time_unit), self.origin.time_unit
        if isinstance(unit, float) == (own is not None):
            wanted = f'a span such as "{own}"' if own else "a number: the run's clock has no name"
            raise InputError(f"the time unit is {time_unit!r}, but it must be {wanted}")
        factor = unit if isinstance(unit, float) else unit / pd.Timedelta(str(own))
        rows = self.rows[:]
        rows.duration = rows.duration / factor
        origin = msgspec.structs.replace(self.origin, time_unit=unit_name(unit))
        return replace(self, rows=rows, gamma=self.gamma**factor, origin=origin)

    def doubts_about_ends(self) -> list[str]:
        return [NO_ENDS] if self.origin.open_ends and not self.rows.terminated.any() else []

    def header(self, **fields: Any) -> Header:
        return Header.new(
            self.obs.space,
            self.action.space,
            env=self.env,
            env_options=self.env_options,
            gamma=self.gamma,
            origin=self.origin,
            **fields,
        )

    def to_frame(self) -> pd.DataFrame:
        """Dates are the time since the episode's start."""
        rows, origin = self.rows, self.origin
        if 2 * len(self.obs.columns) > MAX_COLUMNS:
            raise InputError(
                f"an observation has {len(self.obs.columns):,} numbers, and a table has at most "
                f"{MAX_COLUMNS:,} columns; export to Minari instead"
            )
        after = {}
        if not origin.open_ends:
            after = self.obs.to_columns(rows.next_obs) | _mask_columns(rows.next_mask)
        # An observation may have the very name of a reserved column.
        after = {} if after.keys() & {DURATION[1], REWARD_AT_END[1]} else after
        after[DURATION[1]] = rows.duration
        if (rows.discounted_reward != rows.reward).any():
            after[REWARD_AT_END[1]] = self._reward_at_end()
        signals = {
            "obs0": self.obs.to_columns(rows.obs) | _mask_columns(rows.mask),
            "act0": self.action.to_columns(rows.action),
            "rew1": {origin.reward: rows.reward},
            "obs1": after,
            "term1": {"terminated": rows.terminated},
        }
        episode = rows.ended.cumsum() - rows.ended
        names = origin.episodes or {"episode": list(range(1, rows.ended.sum() + 1))}
        levels = [pd.Index(labels)[episode] for labels in names.values()]
        dates = start_times(rows.duration, rows.ended)
        frame = build_frame(
            {(signal, key): c for signal, columns in signals.items() for key, c in columns.items()},
            pd.MultiIndex.from_arrays([*levels, dates], names=[*names, "date"]),
        )
        spaces = describe_space(self.obs.space), describe_space(self.action.space)
        attrs = _Attrs(
            self.env,
            self.env_options,
            self.gamma,
            *spaces,
            origin.obs,
            origin.action,
            origin.time_unit,
        )
        frame.attrs["sojourn"] = msgspec.json.encode(attrs).decode()  # text is cheap to copy
        return frame

    def _reward_at_end(self) -> Array:
        """The amount which, paid as each action ends, would lose what discounting took from it."""
        rows, lost = self.rows, lost_share(self.gamma, self.rows.duration)
        taken = rows.reward - rows.discounted_reward
        return np.divide(taken, lost, out=np.zeros(len(rows)), where=lost > 0)  # type: ignore[no-any-return]


def codings_of(header: Header) -> tuple[Coding, Coding]:
    """The columns of a run's observations and actions."""
    obs, action = header.spaces
    if origin := header.origin:
        return Coding(obs, origin.obs), Coding(action, origin.action)
    return Coding.of_space(obs, "obs"), Coding.of_space(action, "action")


def default_gamma(frame: pd.DataFrame, unit: float | pd.Timedelta, durations: Array) -> float:
    """That of the run which the frame came from, else 0.99 for each decision of average length."""
    if (attrs := _attrs_of(frame)) and isinstance(unit, float):
        return math.pow(attrs.gamma, unit)
    return math.pow(DEFAULT_GAMMA, 1 / (durations.mean() or 1))


def mask_in(columns: dict[str, pd.Series], width: int) -> Array | None:
    keys = [f"{MASK_PREFIX}{i}]" for i in range(width)]
    if not keys or not columns.keys() >= set(keys):
        return None
    return np.column_stack([floats(columns[key]) != 0 for key in keys])


@kernel
def start_times(durations: Array, ended: Array) -> Array:
    """The time from its episode's start to each row."""
    times = np.zeros(len(durations))
    for row in range(1, len(durations)):
        times[row] = 0.0 if ended[row - 1] else times[row - 1] + durations[row - 1]
    return times


def _mask_columns(mask: Array | None) -> dict[str, Any]:
    return {} if mask is None else {f"{MASK_PREFIX}{i}]": flags for i, flags in enumerate(mask.T)}


def _observed(frame: pd.DataFrame, signal: str) -> dict[str, pd.Series]:
    return {
        key: column
        for key, column in columns_of(frame, signal).items()
        if (signal, key) not in (DURATION, REWARD_AT_END) and not key.startswith(MASK_PREFIX)
    }


def _next_states(
    frame: pd.DataFrame, obs: Coding, states: Nested, dates: EpisodeDates
) -> tuple[Nested, Array]:
    """`obs1` where it is complete, else the next row's `obs0`; and which rows have the former.

    A last row with neither keeps its own observation.
    """
    following = take(states, np.arange(len(frame)) + ~dates.last)
    after = _observed(frame, "obs1")
    if not after.keys() >= obs.columns.keys():
        return following, np.zeros(len(frame), bool)
    stated = np.ones(len(frame), bool)
    for key in obs.columns:
        stated &= after[key].notna().to_numpy()[dates.order]
    positions, name = dates.order[stated], row_namer(frame)
    values = {key: after[key].iloc[positions] for key in obs.columns}
    given = obs.to_arrays(values, len(positions), lambda i: name(positions[i]))
    map_leaves(lambda leaf, part: leaf.__setitem__(stated, part), following, given)
    return following, stated


def _episode_names(index: pd.Index) -> dict[str, list[Any]]:
    names: dict[str, list[Any]] = {}
    for level in episode_levels(index):
        values, name = index.get_level_values(level), str(index.names[level] or "episode")
        plain = values if values.dtype.kind in "biuf" else values.map(str)
        names[f"{name} {level}" if name in names else name] = plain.to_list()
    return names


def _attrs_of(frame: pd.DataFrame) -> _Attrs | None:
    try:
        return msgspec.json.decode(frame.attrs.get("sojourn", "null"), type=_Attrs | None)
    except (msgspec.DecodeError, TypeError) as error:
        raise InputError(f'the frame\'s attrs["sojourn"] is damaged: {error}') from None
