"""From a log on disk to its heat map."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd

from sojourn.core.errors import InputError, unknown_name, warn
from sojourn.oar import bin_with_quantiles, enrich_rtg, plot_insight
from sojourn.oar.dates import EpisodeDates, TimeUnit, parse_time_unit
from sojourn.offline.logs.frames import frame_of_log, gamma_of_frame
from sojourn.offline.logs.log import default_gamma
from sojourn.offline.logs.naming import with_names
from sojourn.offline.logs.observations import TIME_SO_FAR, previous_name
from sojourn.offline.logs.source import LogSource
from sojourn.offline.tables.xes import USUAL_COLUMNS


def draw_insight(
    source: LogSource,
    axes: tuple[str | None, str | None],
    bins: int | None,
    gamma: float | None,
    out: Path,
) -> None:
    """Returns that a frame brings with it are used, unless `gamma` asks for others."""
    if source.roles:  # a column that is drawn need not also be listed as an observation
        roles = source.roles
        listed = {
            part.casefold()
            for name in (
                *roles.obs,
                *(roles.action or [USUAL_COLUMNS["action"]]),
                *roles.reward,
                *roles.cost,
            )
            for part in (name, *name.split(","))
        }
        listed |= (
            {TIME_SO_FAR, *(previous_name(name) for name in listed)} if roles.history else set()
        )
        drawn = [name for name in axes if name and name.casefold() not in listed]
        source = replace(source, roles=replace(roles, obs=(*roles.obs, *drawn)))
    if run := source.run():
        log = source.log(gamma)
        frame = with_names(_with_returns(frame_of_log(log), log.gamma, None), run.header())
    elif (found := source.valid()).frame is None:
        log = source.log_of(found, gamma)
        for doubt in log.doubts_about_ends():
            warn(doubt)
        frame = _with_returns(frame_of_log(log), log.gamma, None)
    else:
        frame = found.frame
        if gamma is not None or "rtg0" not in frame.columns.unique("signal"):
            frame = _with_returns(frame, gamma, source.time_unit)

    labels = [_label(frame, axes[0], "obs0", "--x"), _label(frame, axes[1], "act0", "--y")]
    if bins is not None:
        finer = [c for c in labels if frame[c].dtype.kind in "iuf" and frame[c].nunique() > bins]
        frame = bin_with_quantiles(frame, dict.fromkeys(finer, bins))
    plot_insight(frame, labels, out)


def _with_returns(
    frame: pd.DataFrame, gamma: float | None, time_unit: TimeUnit | None
) -> pd.DataFrame:
    dates = EpisodeDates.of(frame)
    unit = parse_time_unit(dates.unit_if_unstated() if time_unit is None else time_unit)
    if gamma is None:
        gamma = gamma_of_frame(frame, unit) or default_gamma(dates.durations(unit))
    return enrich_rtg(frame, gamma, "scale" if gamma < 1 else "zero", time_unit=unit)


def _label(frame: pd.DataFrame, name: str | None, signal: str, option: str) -> tuple[str, str]:
    """The column that `name` means, as a key or as `signal.key`; by default the signal's first."""
    labels: list[Any] = sorted(frame.columns.to_list(), key=lambda label: label[0] != signal)
    if name is None:
        if labels[0][0] != signal:
            raise InputError(f"the log has no observation to draw; name a column with {option}")
        return labels[0]  # type: ignore[no-any-return]
    for kind, key in sorted(labels, key=lambda label: label[0] not in ("obs0", "act0")):
        if name.casefold() in (str(key).casefold(), f"{kind}.{key}".casefold()):
            return kind, key
    raise unknown_name("column", name, dict.fromkeys(str(key) for _, key in labels))
