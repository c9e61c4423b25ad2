"""A log of decisions as a run holds it: transitions, with names for their columns."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Self

import msgspec
import numpy as np
import pandas as pd

from sojourn.core.discount import DEFAULT_GAMMA, RewardTiming, discounted_rewards
from sojourn.core.errors import InputError
from sojourn.core.jit import kernel
from sojourn.core.nested import Array, Nested, map_leaves, take
from sojourn.core.text import format_number
from sojourn.core.transitions import Transitions
from sojourn.oar.dates import TimeUnit, parse_time_unit, unit_name
from sojourn.oar.rtg import lost_share
from sojourn.oar.signals import MASK_PREFIX, floats
from sojourn.offline.logs.coding import Coding
from sojourn.offline.logs.decisions import ColumnReader, Decisions
from sojourn.spaces.structure import branches_of
from sojourn.store.header import Header, Origin
from sojourn.store.reader import RunReader

NO_ENDS = (
    "no episode is marked as ended, so each is valued as if it went on for ever; "
    "if they do end, add --all-ended or --terminated (term1 in an OAR frame)"
)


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
    left_out: Mapping[str, ColumnReader] = field(default_factory=dict)  # of its table's columns

    @classmethod
    def of_run(cls, header: Header, rows: Transitions) -> Self:
        obs, action = codings_of(header)
        origin = header.origin or Origin(obs=obs.columns, action=action.columns)
        return cls(rows, obs, action, header.gamma, header.env, origin, header.env_options)

    @classmethod
    def of(
        cls,
        decisions: Decisions,
        gamma: float | None,
        timing: RewardTiming | None,
        name: str,
        known: tuple[Coding, Coding] | None = None,
    ) -> Self:
        """`known` are codings of the observations and the actions, to be used if they fit."""
        durations, last, terminated = decisions.duration, decisions.last, decisions.terminated
        gamma = default_gamma(durations) if gamma is None else gamma
        obs, action = _codings(decisions, known)
        states = obs.to_arrays(decisions.obs, len(last), decisions.name_row)
        next_states, stated = _next_states(decisions, obs, states)
        reward = np.sum(list(decisions.rewards.values()), axis=0)
        discounted = discounted_rewards(
            gamma, reward, durations, timing or "start", decisions.payments
        )
        if decisions.reward_at_end is not None and timing is None:
            discounted = reward - decisions.reward_at_end * lost_share(gamma, durations)
        width = int(branches_of(action.space).sum())
        rows = Transitions(
            obs=states,
            action=action.to_arrays(decisions.action, len(last), decisions.name_row),
            reward=reward,
            next_obs=next_states,
            terminated=terminated,
            truncated=last & ~terminated,
            duration=durations,
            discounted_reward=discounted,
            mask=mask_in(decisions.obs, width),
            next_mask=mask_in(decisions.next_obs, width),
        )
        open_ends = bool((rows.truncated & ~stated).any())
        origin = Origin(
            obs=obs.columns,
            action=action.columns,
            reward=" + ".join(decisions.rewards).replace(" + -", " - "),
            derivation=decisions.derivation,
            episodes=decisions.episodes,
            time_unit=unit_name(decisions.unit),
            open_ends=open_ends,
            first_date=decisions.first_date
            if decisions.unit == 1 or unit_name(decisions.unit)
            else None,
            starts=decisions.date[np.roll(last, 1)].tolist(),
            exported=decisions.exported if open_ends else None,
        )
        return cls(rows, obs, action, gamma, f"<{name}>", origin, left_out=decisions.left_out)

    def dates(self) -> Array:
        """Of each decision. Without a calendar, all episodes begin at 0."""
        ended = self.rows.ended
        starts = np.array(self.origin.starts)[ended.cumsum() - ended] if self.origin.starts else 0
        dates: Array = starts + start_times(self.rows.duration, ended)
        return dates

    def name_of_date(self, date: float) -> str:
        first, unit = self.origin.first_date, self.origin.time_unit
        if isinstance(first, str) and unit:
            moment = pd.Timestamp(first) + date * pd.Timedelta(unit)
            return f"{moment.round('min'):%Y-%m-%d %H:%M}".removesuffix(" 00:00")
        if isinstance(first, float) and not unit:
            return f"{first + date:,.10g}"
        return f"{format_number(date)} units of time into the log"

    def with_gamma(self, gamma: float) -> Self:
        """Exact for rewards paid at an action's start or end, and close for those in between."""
        if gamma == self.gamma:
            return self
        rows = self.rows[:]
        rows.discounted_reward = rows.reward - self.reward_at_end() * lost_share(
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
        origin = msgspec.structs.replace(
            self.origin,
            time_unit=unit_name(unit),
            first_date=self.origin.first_date if own else None,
            starts=[start / factor for start in self.origin.starts],
            exported=self.origin.exported and self.origin.exported / factor,
        )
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

    def reward_at_end(self) -> Array:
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


def recorded_log(run: RunReader) -> Log:
    run.count_recorded()
    return Log.of_run(run.header(), run.transitions())


def default_gamma(durations: Array) -> float:
    """0.99 for each decision of average length."""
    return math.pow(DEFAULT_GAMMA, 1 / (durations.mean() or 1))


def mask_in(columns: Mapping[str, pd.Series], width: int) -> Array | None:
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


def _codings(decisions: Decisions, known: tuple[Coding, Coding] | None) -> tuple[Coding, Coding]:
    after = decisions.next_obs
    observed = {
        key: pd.concat([column, after[key].dropna()], ignore_index=True) if key in after else column
        for key, column in decisions.obs.items()
        if not key.startswith(MASK_PREFIX)
    }
    obs, action = known or (None, None)
    if obs is None or list(obs.columns) != list(observed):
        obs = Coding.of_observations(observed)
    if action is None or list(action.columns) != list(decisions.action):
        flags = len(decisions.obs) - len(observed)
        action = Coding.of_actions(decisions.action, flags, decisions.amounts)
    return obs, action


def _next_states(decisions: Decisions, obs: Coding, states: Nested) -> tuple[Nested, Array]:
    """The stated next observation where it is complete, else the next row's; and which are stated.

    A last row with neither keeps its own observation.
    """
    after, stated = decisions.next_obs, np.ones(len(decisions.last), bool)
    following = take(states, np.arange(len(stated)) + ~decisions.last)
    if not after or not after.keys() >= obs.columns.keys():
        return following, ~stated
    for key in obs.columns:
        stated &= after[key].notna().to_numpy()
    rows = np.flatnonzero(stated)
    values = {key: after[key].iloc[rows] for key in obs.columns}
    given = obs.to_arrays(values, len(rows), lambda i: decisions.name_row(rows[i]))
    map_leaves(lambda leaf, part: leaf.__setitem__(stated, part), following, given)
    return following, stated
