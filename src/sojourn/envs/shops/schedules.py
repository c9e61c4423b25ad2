"""What a policy makes of one scenario of a shop, and its Gantt picture."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import gymnasium

from sojourn.core.errors import InputError, positive_number
from sojourn.spaces.actors import Rule

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_MOST_LABELS = 70  # that fit side by side


class Operation(NamedTuple):
    job: int
    machine: int
    start: float
    end: float


@dataclass(frozen=True, repr=False)
class Schedule:
    """When each operation runs.

    Attributes:
        operations: named tuples of `job`, `machine`, `start` and `end`.
    """

    operations: list[Operation]

    @property
    def makespan(self) -> float:
        """When the last operation ends."""
        return max(operation.end for operation in self.operations)

    def gantt(
        self, path: str | os.PathLike[str] | None = None, *, until: float | None = None
    ) -> "Figure":
        """A row for each machine and a bar for each operation, up to the time `until`."""
        from matplotlib import colormaps

        from sojourn.pictures import Picture, save_figure

        until = self.makespan or 1 if until is None else positive_number("until", until)
        shown = [operation for operation in self.operations if operation.start < until]
        machines = 1 + max(operation.machine for operation in self.operations)
        figure = Picture(10, 1.1 + 0.28 * min(machines, 60))
        axes, palette = figure.subplots(), colormaps["tab20"]
        for machine in range(machines):
            own = [operation for operation in shown if operation.machine == machine]
            axes.broken_barh(
                [(start, end - start) for _, _, start, end in own],
                (machine - 0.4, 0.8),
                facecolors=[palette(job % palette.N, 0.75) for job, *_ in own],
                edgecolor="white",
                linewidth=0.4,
            )
        for job, machine, start, end in shown:
            if end <= until and (end - start) * _MOST_LABELS >= until * len(str(job)) / 2:
                axes.text((start + end) / 2, machine, str(job), ha="center", va="center", size=6.5)
        axes.set(xlim=(0, until), ylim=(machines - 0.5, -0.5), xlabel="time", ylabel="machine")
        axes.set_yticks(range(0, machines, 1 + machines // 60))
        axes.spines[["top", "right"]].set_visible(False)
        ending = f"; the makespan is {self.makespan:,.0f}" if until >= self.makespan else ""
        axes.set_title(
            f"Each bar is an operation, numbered by its job{ending}", loc="left", size=10
        )
        if path is not None:
            save_figure(figure, Path(path))
        return figure

    def __repr__(self) -> str:
        return f"<Schedule of {len(self.operations):,} operations, makespan {self.makespan:g}>"


def schedule(env: str, policy: Rule, *, seed: int = 0, **env_args: Any) -> Schedule:
    """Play one episode of a shop.

    Args:
        env: "sojourn/JobShop-v0" or "sojourn/DynamicShop-v0".
        policy: a rule, or `run.policy()`.
        seed: for the random instance, or the arrivals.
        **env_args: the shop's own, such as `instance="ta01"`.
    """
    if env not in ("sojourn/JobShop-v0", "sojourn/DynamicShop-v0"):
        raise InputError(f"env must be sojourn/JobShop-v0 or sojourn/DynamicShop-v0, not {env!r}")
    if not callable(policy):
        raise InputError(f"policy must be a rule or run.policy(), not {policy!r}")
    shop: Any = gymnasium.make(env, **env_args).unwrapped
    obs, is_over = shop.reset(seed=seed)[0], False
    while not is_over:
        obs, _, terminated, truncated, _ = shop.step(policy(obs, None))
        is_over = terminated or truncated
    return Schedule(shop.operations())
