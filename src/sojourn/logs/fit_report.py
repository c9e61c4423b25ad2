"""What `fit` says of its policy, and where the log is too thin to say."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Self

import pandas as pd

from sojourn.core.errors import InputError
from sojourn.core.estimate import Estimate
from sojourn.logs.log import Log

FEW_EPISODES = 20
_FEW_ROWS = 100
_FEW_TRIES = 20

_MEASURES = {"new": "new policy", "logged": "logged policy", "gain": "gain"}


@dataclass(frozen=True)
class FitReport:
    """Discounted returns from an episode's start, each with `.mean`, `.low` and `.high`."""

    new: Estimate
    logged: Estimate
    gain: Estimate  # new less logged, on the same episodes
    episodes: int  # held out, or pieces of them where the log has few
    warnings: tuple[str, ...]

    def __str__(self) -> str:
        lines = [f"{label:<16}{getattr(self, name)}" for name, label in _MEASURES.items()]
        footer = f"Discounted returns with 95% intervals, from {self.episodes:,} held-out episodes."
        return "\n".join([*lines, "", footer])

    def to_data(self) -> dict[str, Any]:
        return vars(self) | {name: getattr(self, name)._asdict() for name in _MEASURES}

    @classmethod
    def from_data(cls, data: Any) -> Self:
        def estimate(bounds: dict[str, float | None]) -> Estimate:
            return Estimate(**{k: math.nan if v is None else v for k, v in bounds.items()})

        try:
            estimates = {name: estimate(data[name]) for name in _MEASURES}
            return cls(**estimates, episodes=data["episodes"], warnings=tuple(data["warnings"]))
        except (AttributeError, KeyError, TypeError) as error:
            raise InputError(f"the run's report is damaged: {error!r}") from None


def doubts_about_log(log: Log, share_without_choice: float) -> Iterator[str]:
    if (episodes := int(log.rows.ended.sum())) < FEW_EPISODES:
        yield (
            f"the log is thin: with only {episodes} episodes, pieces of them were held out, "
            "and the intervals may be too narrow"
        )
    if not log.obs.columns:
        yield "the log has no observations, so the policy always takes the same action"
    if share_without_choice > 0.9:
        yield (
            f"the log is too thin in alternatives: in {share_without_choice:.0%} of its situations "
            "only one action was tried, and there the new policy can only repeat it"
        )
    for key, values in log.action.to_columns(log.rows.action).items():
        counts = pd.Series(values).value_counts()
        if values.dtype.kind == "f" or len(counts) > 100:
            continue
        if rare := counts[(counts > 0) & (counts < _FEW_TRIES)].index.to_list():
            named = ", ".join(map(repr, rare[:8])) + (", ..." if len(rare) > 8 else "")
            yield f"the log is too thin to judge {key!r} = {named}: under {_FEW_TRIES} rows each"


def doubts_about_estimate(gain: Estimate, effective_rows: float) -> Iterator[str]:
    if effective_rows < _FEW_ROWS:
        yield (
            f"the log is thin where the new policy goes: its estimate rests on about "
            f"{effective_rows:.0f} held-out decisions, and may be further off than its interval"
        )
    if gain.high < 0:
        yield "the new policy seems worse than the logged one; do not use it"
    elif not gain.low > 0:
        yield "the log is too thin to say that the new policy is better than the logged one"
