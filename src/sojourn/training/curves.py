"""Learning curves of several runs in one picture."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from matplotlib import rc_context
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

from sojourn.core.errors import InputError, unknown_name
from sojourn.core.text import printable
from sojourn.training.run import Run

X_LABELS = {"decisions": "decisions", "seconds": "seconds of training", "episodes": "episodes"}
Y_LABELS = {
    "score": "score",
    "reward": "plain return",
    "discounted_return": "discounted return",
    "reward_rate": "reward per unit of time",
}
_POINTS = 1000


def plot_curves(runs: Sequence[Run], out: Path, x: str, y: str) -> None:
    """Each run's moving mean, with a band over the middle half of its episodes."""
    for option, name, known in [("--x", x, X_LABELS), ("--y", y, Y_LABELS)]:
        if name not in known:
            raise unknown_name(option, name, known)
    names = [run.path.stem for run in runs]
    if len(set(names)) < len(names):
        names = [str(run.path) for run in runs]

    with rc_context({"text.parse_math": False}):  # a $ in a file's name is not a formula
        figure = Figure(figsize=(8, 4.5), dpi=130, layout="constrained")
        axes = figure.subplots()
        lines = []
        for run in runs:
            along, mean, low, high = _curve(run, x, y)
            (line,) = axes.plot(along, mean, linewidth=1.8, marker="o" if len(mean) == 1 else "")
            axes.fill_between(along, low, high, color=line.get_color(), alpha=0.15, linewidth=0)
            lines.append(line)
        axes.legend(lines, map(printable, names), frameon=False)
        axes.set(xlabel=X_LABELS[x], ylabel=f"{Y_LABELS[y]}: moving mean and middle half")
        axes.set_title(", ".join(dict.fromkeys(printable(run.env) for run in runs)), loc="left")
        axes.xaxis.set_major_formatter("{x:g}" if x == "seconds" else EngFormatter(sep=""))
        axes.spines[["top", "right"]].set_visible(False)
        axes.grid(alpha=0.25)
        save_figure(figure, out)


def save_figure(figure: Figure, out: Path) -> None:
    kinds = figure.canvas.get_supported_filetypes()
    if out.suffix.lower().removeprefix(".") not in kinds:
        raise InputError(f"{out} must end in the kind of picture to write: .png, .svg or .pdf")
    out.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(out)


def _curve(run: Run, x: str, y: str) -> np.ndarray:
    episodes = run.episodes()
    episodes = episodes.assign(
        reward_rate=episodes["reward"] / episodes["duration"],
        decisions=episodes["decisions"].cumsum(),
        episodes=episodes.index,
    )[~episodes["interrupted"]]
    if episodes.empty:
        raise InputError(f"{run.path} has no finished episode to plot")
    window = episodes[y].rolling(max(len(episodes) // 25, 5), min_periods=1)
    curve = np.array([episodes[x], window.mean(), window.quantile(0.25), window.quantile(0.75)])
    return curve[:, np.unique(np.linspace(0, len(episodes) - 1, _POINTS).astype(int))]
