"""Learning curves of several runs in one picture."""

import os
from collections.abc import Sequence

import numpy as np
from matplotlib import rc_context
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

from sojourn.core.errors import InputError, unknown_name
from sojourn.core.nested import Array
from sojourn.core.text import printable
from sojourn.pictures import Picture
from sojourn.runs.frames import episodes_of, metrics_of
from sojourn.scenarios.intervals import estimate_mean
from sojourn.store.reader import RunReader

X_LABELS = {"decisions": "decisions", "seconds": "seconds of training", "episodes": "episodes"}
Y_LABELS = {
    "score": "score",
    "reward": "plain return",
    "discounted_return": "discounted return",
    "reward_rate": "reward per unit of time",
}
_POINTS = 1000


def draw_curves(runs: Sequence[RunReader], x: str, y: str) -> Figure:
    """Each run's moving mean, with a band over the middle half of its episodes."""
    if x not in X_LABELS:
        raise unknown_name("--x", x, X_LABELS)
    names = [run.path.stem for run in runs]
    if len(set(names)) < len(names):
        shared = os.path.commonpath([run.path.parent for run in runs])
        names = [os.path.relpath(run.path, shared) for run in runs]

    if y == "score" and any(map(_is_mostly_cut, runs)):
        y = "reward_rate"
    curves = {name: _curve(run, x, y) for name, run in zip(names, runs, strict=True)}
    has_band = any((low != high).any() for _, _, low, high in curves.values())
    label = Y_LABELS.get(y, printable(y)) + ": moving mean and middle half" * has_band
    return _draw(curves, runs, x, label)


def draw_groups(groups: dict[str, list[RunReader]]) -> Figure:
    """For each group of runs, the mean of their moving means, with its 95% interval."""
    every = [run for runs in groups.values() for run in runs]
    has_rate = any(run.header().objective == "average" or _is_mostly_cut(run) for run in every)
    curves, y = {}, "reward_rate" if has_rate else "score"
    for label, runs in groups.items():
        each = [_curve(run, "decisions", y) for run in runs]
        along = np.linspace(max(c[0, 0] for c in each), min(c[0, -1] for c in each), 200)
        scores = np.array([np.interp(along, curve[0], curve[1]) for curve in each])
        curves[label] = np.vstack([along, np.transpose([estimate_mean(s) for s in scores.T])])
    return _draw(
        curves,
        next(iter(groups.values())),
        "decisions",
        f"{Y_LABELS[y]}: mean over seeds, 95% interval",
    )


def _is_mostly_cut(run: RunReader) -> bool:
    """As a search's scenarios may be, which then have no score to draw."""
    return run.share_interrupted() > 0.5


def _draw(curves: dict[str, Array], runs: Sequence[RunReader], x: str, y_label: str) -> Figure:
    with rc_context({"text.parse_math": False}):  # a $ in a file's name is not a formula
        figure = Picture(8, 4.5)
        axes = figure.subplots()
        lines = []
        for along, mean, low, high in curves.values():
            (line,) = axes.plot(along, mean, linewidth=1.8, marker="o" if len(mean) == 1 else "")
            axes.fill_between(along, low, high, color=line.get_color(), alpha=0.15, linewidth=0)
            lines.append(line)
        axes.legend(lines, list(map(printable, curves)), frameon=False)
        axes.set(xlabel=X_LABELS[x], ylabel=y_label)
        axes.set_title(
            ", ".join(dict.fromkeys(printable(run.header().env.strip("<>")) for run in runs)),
            loc="left",
        )
        axes.xaxis.set_major_formatter("{x:g}" if x == "seconds" else EngFormatter(sep=""))
        axes.spines[["top", "right"]].set_visible(False)
        axes.grid(alpha=0.25)
    return figure


def _curve(run: RunReader, x: str, y: str) -> Array:
    episodes = episodes_of(run)
    figures = [*Y_LABELS, *episodes.columns[episodes.columns.to_list().index("seconds") + 1 :]]
    # The recorded rate needs no episode to have ended.
    if y not in figures or (
        y == "reward_rate" and x != "episodes" and run.recent_rate() is not None
    ):
        return _metric_curve(run, x, y, figures)
    is_mean = y == "reward_rate" or y not in Y_LABELS  # which a part of an episode has too
    episodes = episodes.assign(
        reward_rate=episodes["reward"] / episodes["duration"],
        decisions=episodes["decisions"].cumsum(),
        episodes=episodes.index,
    )[~episodes["interrupted"] | (is_mean and _is_mostly_cut(run))].dropna(subset=y)
    if episodes.empty:
        raise InputError(
            f"{run.path} has no finished episode {f'with a {y} ' * (y not in Y_LABELS)}to plot"
        )
    window = episodes[y].rolling(max(len(episodes) // 25, 5), min_periods=1)
    curve = np.array([episodes[x], window.mean(), window.quantile(0.25), window.quantile(0.75)])
    return curve[:, np.unique(np.linspace(0, len(episodes) - 1, _POINTS).astype(int))]


def _metric_curve(run: RunReader, x: str, y: str, others: list[str]) -> Array:
    """A figure that was recorded as training went, such as the loss. It has no band."""
    metrics = metrics_of(run).reset_index()
    if y not in (known := metrics.columns[2:]):
        raise unknown_name("--y", y, [*others, *known])
    if x == "episodes":
        raise InputError(f"{y} is not a figure of episodes; plot it over decisions or seconds")
    along, values = metrics[[x, y]].dropna().to_numpy().T
    return np.array([along, values, values, values])
