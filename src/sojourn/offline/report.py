"""What `fit` says of its policy."""

import math
import os
from dataclasses import asdict, dataclass, field
from typing import Any, Self

import msgspec

from sojourn.core.errors import InputError
from sojourn.core.estimate import Estimate
from sojourn.core.text import format_fields
from sojourn.store.header import Header

MEASURES = {"new": "new policy", "logged": "logged policy", "gain": "gain"}
BETTER, WORSE, CANNOT_TELL = "better", "worse", "cannot tell"


class Interval(Estimate):
    """An estimate whose interval may reach further on one side, as in 204 (181 to 230)."""

    def __str__(self) -> str:
        if not 1e-9 * abs(self.mean) < (width := self.high - self.low) < math.inf:
            return super().__str__()
        decimals = max(1 - math.floor(math.log10(width / 2)), 0)
        return "{:z,.{d}f} ({:z,.{d}f} to {:z,.{d}f})".format(*self, d=decimals)


@dataclass(frozen=True)
class Departure:
    """A kind of situation in which the policy does something else than the log usually did."""

    where: tuple[str, ...]  # conditions on the observations
    usual: str
    advised: str
    share: float  # of all logged decisions
    consistency: float  # the share of the decisions there that change
    gain: float  # from such a decision on
    support: int  # logged decisions that took the advised action in a situation like it


@dataclass(frozen=True)
class Checks:
    """What the verdict rests on."""

    reason: str  # for "cannot tell", else empty
    columns: tuple[str, ...]  # the observations that the policy looks at
    share_without_choice: float  # of the decisions, at which the log supports one action only
    departures: tuple[Departure, ...]
    robustness: float | None = None  # what a hidden cause must explain to undo the gain
    since: str = ""  # the date of the log's last change, before which it was not used
    open_episodes: int = 0


@dataclass(frozen=True)
class FitReport:
    """Discounted returns from an episode's start, each with `.mean`, `.low` and `.high`."""

    new: Estimate
    logged: Estimate
    gain: Estimate  # new less logged, on the same episodes
    episodes: int  # held out, or pieces of them where the log has few
    warnings: tuple[str, ...]
    checks: Checks | None = None  # a run of format 1 has none
    _run: Header | None = field(default=None, compare=False, repr=False)

    @property
    def verdict(self) -> str:
        """Whether the new policy is "better" than the logged one or "worse", or "cannot tell"."""
        if self.checks is None or self.checks.reason:
            return CANNOT_TELL
        return BETTER if self.gain.low > 0 else WORSE

    @property
    def reason(self) -> str:
        """Why the verdict is "cannot tell", or else empty."""
        if self.checks is None:
            return "an earlier version of fit made this estimate, unchecked; fit the run again"
        return self.checks.reason

    @property
    def caveat(self) -> str:
        """What a hidden cause could do to a verdict of "better", or else empty."""
        if self.verdict != BETTER:
            return ""
        caveat = "no log can rule out a hidden cause of both action and outcome"
        if not (self.checks and self.checks.robustness):
            return caveat
        share = f"{self.checks.robustness:.{1 if self.checks.robustness < 0.1 else 0}%}"
        return f"{caveat}; to undo the gain, it would have to explain {share} of the noise in each"

    def fields(self) -> dict[str, str]:
        checks, because = self.checks, f"cannot tell: {self.reason}"
        fields = {label: str(getattr(self, name)) for name, label in MEASURES.items()}
        if checks and checks.since:
            fields["period"] = f"from {checks.since}, when the rule or its outcomes last changed"
        if checks and checks.open_episodes:
            fields["still open"] = f"{checks.open_episodes:,} episodes, counted up to the export"
        fields["verdict"] = because if self.reason else f"{self.verdict} than the log"
        if self.caveat:
            return fields | {"caveat": self.caveat}
        return fields | {"advice": "the log's usual action; --latest gives the unproven policy"}

    def __str__(self) -> str:
        footer = f"Discounted returns with 95% intervals, from {self.episodes:,} held-out episodes."
        return f"{format_fields(self.fields())}\n\n{footer}"

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a report for people who do not know RL: one HTML file that needs no network."""
        from sojourn.offline.page import save_fit_page

        assert self._run
        save_fit_page(self, self._run, path)

    def to_data(self) -> dict[str, Any]:
        if self._run and self._run.fit:
            return self._run.fit.report
        data = {name: getattr(self, name)._asdict() for name in MEASURES}
        data |= {"episodes": self.episodes, "warnings": self.warnings}
        verdict = {"verdict": self.verdict, "caveat": self.caveat}
        return data | (verdict | asdict(self.checks) if self.checks else {})

    @classmethod
    def of(cls, run: Header) -> Self:
        assert run.fit
        data = run.fit.report

        def number(value: float | None) -> float:
            return math.nan if value is None else float(value)

        try:
            new, logged, gain = (
                Interval(**{k: number(v) for k, v in data[name].items()}) for name in MEASURES
            )
            checks = msgspec.convert(data, Checks) if "verdict" in data else None
            return cls(new, logged, gain, data["episodes"], tuple(data["warnings"]), checks, run)
        except (AttributeError, KeyError, TypeError, ValueError, msgspec.ValidationError) as error:
            raise InputError(f"the run's report is damaged: {error!r}") from None
