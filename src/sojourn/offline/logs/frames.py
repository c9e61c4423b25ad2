"""OAR frames in and out."""

import math
from dataclasses import replace
from typing import Any

import msgspec
import numpy as np
import pandas as pd

from sojourn.core.discount import RewardTiming
from sojourn.core.errors import InputError
from sojourn.core.nested import Array
from sojourn.oar.dates import EpisodeDates, TimeUnit, parse_time_unit
from sojourn.oar.rules import row_namer
from sojourn.oar.signals import (
    DURATION,
    MASK_PREFIX,
    REWARD_AT_END,
    STILL_OPEN,
    build_frame,
    columns_of,
    floats,
    terminations,
)
from sojourn.offline.logs.coding import Coding
from sojourn.offline.logs.decisions import Decisions, Export, episode_names, export_date
from sojourn.offline.logs.log import Log, start_times
from sojourn.offline.tables.files import MAX_COLUMNS
from sojourn.offline.tables.reading import Reading
from sojourn.spaces.description import build_space, describe_space


class _Attrs(msgspec.Struct):
    """What `frame_of_log` leaves in `attrs`, so that the way back ends at the same run."""

    env: str
    env_options: dict[str, Any]
    gamma: float
    observation_space: dict[str, Any]
    action_space: dict[str, Any]
    obs: dict[str, list[Any] | None]
    action: dict[str, list[Any] | None]
    time_unit: str | None


def decisions_of_frame(
    frame: pd.DataFrame, time_unit: TimeUnit | None, export: Export
) -> Decisions:
    """The frame must be valid. One that states how its episodes' last rows end is taken at that."""
    dates = EpisodeDates.of(frame)
    unit = parse_time_unit(dates.unit_if_unstated() if time_unit is None else time_unit)
    ordered, name_row = frame.iloc[dates.order], row_namer(frame)
    after, terminated = columns_of(ordered, "obs1"), terminations(ordered)
    durations, calendar, exported = dates.durations(unit), dates.calendar(unit), None
    if not after.keys() - {REWARD_AT_END[1]} or export.date is not None:
        exported = export_date(dates, unit, terminated, 0 * durations, export, Reading())
    if exported is not None:
        durations = np.where(dates.last & ~terminated, exported - calendar, durations)
    if after.pop(STILL_OPEN[1], None) is not None and not export.cut_short:
        exported = exported or float((calendar + durations).max())
    at_end = after.pop(REWARD_AT_END[1], None)
    after.pop(DURATION[1], None)
    return Decisions(
        obs=columns_of(ordered, "obs0"),
        action=columns_of(ordered, "act0"),
        rewards={key: floats(column) for key, column in columns_of(ordered, "rew1").items()},
        duration=durations,
        date=calendar,
        terminated=terminated,
        last=dates.last,
        unit=unit,
        first_date=dates.first_date,
        exported=exported,
        episodes=episode_names(ordered.index[dates.last]),
        name_row=lambda row: name_row(dates.order[row]),
        next_obs=after,
        reward_at_end=None if at_end is None else floats(at_end),
    )


def log_of_frame(
    frame: pd.DataFrame,
    decisions: Decisions,
    gamma: float | None,
    timing: RewardTiming | None,
    name: str,
) -> Log:
    """A frame that came from a run gets that run's spaces, gamma and environment back."""
    if not (attrs := _attrs_of(frame)):
        return Log.of(decisions, gamma, timing, name)
    codings = (
        Coding(build_space(attrs.observation_space), attrs.obs),
        Coding(build_space(attrs.action_space), attrs.action),
    )
    gamma = gamma_of_frame(frame, decisions.unit) if gamma is None else gamma
    log = Log.of(decisions, gamma, timing, name, codings)
    unit = log.origin.time_unit or (attrs.time_unit if decisions.unit == 1 else None)
    origin = msgspec.structs.replace(log.origin, time_unit=unit)
    return replace(log, env=attrs.env, env_options=attrs.env_options, origin=origin)


def gamma_of_frame(frame: pd.DataFrame, unit: float | pd.Timedelta) -> float | None:
    """That of the run which the frame came from, if any."""
    attrs = _attrs_of(frame)
    return math.pow(attrs.gamma, unit) if attrs and isinstance(unit, float) else None


def frame_of_log(log: Log) -> pd.DataFrame:
    """Dates are the time since the episode's start."""
    rows, origin = log.rows, log.origin
    if 2 * len(log.obs.columns) > MAX_COLUMNS:
        raise InputError(
            f"an observation has {len(log.obs.columns):,} numbers, and a table has at most "
            f"{MAX_COLUMNS:,} columns; export to Minari instead"
        )
    after = {}
    if not origin.open_ends:
        after = log.obs.to_columns(rows.next_obs) | _mask_columns(rows.next_mask)
    # An observation may have the very name of a reserved column.
    after = {} if after.keys() & {DURATION[1], REWARD_AT_END[1], STILL_OPEN[1]} else after
    after[DURATION[1]] = rows.duration
    if (rows.discounted_reward != rows.reward).any():
        after[REWARD_AT_END[1]] = log.reward_at_end()
    if origin.open_ends and origin.exported is not None:
        after[STILL_OPEN[1]] = rows.truncated
    signals = {
        "obs0": log.obs.to_columns(rows.obs) | _mask_columns(rows.mask),
        "act0": log.action.to_columns(rows.action),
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
    spaces = describe_space(log.obs.space), describe_space(log.action.space)
    attrs = _Attrs(
        log.env, log.env_options, log.gamma, *spaces, origin.obs, origin.action, origin.time_unit
    )
    frame.attrs["sojourn"] = msgspec.json.encode(attrs).decode()  # text is cheap to copy
    return frame


def flattened(frame: pd.DataFrame) -> pd.DataFrame:
    """One header row: the index levels, and then `signal.key`."""
    labels: list[Any] = frame.columns.to_list()
    return frame.set_axis([f"{signal}.{key}" for signal, key in labels], axis=1).reset_index()


def _mask_columns(mask: Array | None) -> dict[str, Any]:
    return {} if mask is None else {f"{MASK_PREFIX}{i}]": flags for i, flags in enumerate(mask.T)}


def _attrs_of(frame: pd.DataFrame) -> _Attrs | None:
    try:
        return msgspec.json.decode(frame.attrs.get("sojourn", "null"), type=_Attrs | None)
    except (msgspec.DecodeError, TypeError) as error:
        raise InputError(f'the frame\'s attrs["sojourn"] is damaged: {error}') from None
