"""What `check` found, as data and in words."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from sojourn.core.discount import DEFAULT_GAMMA, describe_gamma
from sojourn.core.nested import Array
from sojourn.core.text import format_fields, printable
from sojourn.sources.model.survey import Survey
from sojourn.spaces.questions import Question
from sojourn.spaces.structure import Space

_TIMINGS = {
    "start": "paid at the start of each action",
    "end": "paid at the end of each action",
    "spread": "spread evenly over each action",
}


@dataclass(repr=False)
class Findings:
    """The result of `check`. Printed, it is what `sojourn check` shows.

    Attributes:
        breaches: a sentence for each rule of the contract that the environment broke.
        advice: a sentence for each thing that is allowed, but may not be meant.
    """

    env: str
    observation_space: Space | None = None  # None if the env could not be built
    action_space: Space | None = None
    objective: str = "discounted"
    survey: Survey | None = None  # of a Model
    gamma: float = DEFAULT_GAMMA
    gamma_origin: str = "the default"
    reward_timing: str = "start"
    timed: bool = False
    durations: Array = field(default_factory=lambda: np.zeros(0))  # the valid ones
    decisions: int = 0
    decisions_with_events: int = 0
    terminated: int = 0
    truncated: int = 0
    allowed_share: float | None = None  # None without masks
    set_sizes: list[int] = field(default_factory=list)  # the candidates at each decision
    repeats: bool | None = None  # whether a seed plays the same again; None if that was not tried
    breaches: list[str] = field(default_factory=list)
    advice: list[str] = field(default_factory=list)

    @property
    def ok(self) -> bool:
        """Whether there was no breach."""
        return not self.breaches

    def duration_figures(self) -> dict[str, float]:
        if not len(self.durations):
            return {}
        kinds: dict[str, Any] = {"mean": np.mean, "min": np.min, "median": np.median, "max": np.max}
        return {name: float(figure(self.durations)) for name, figure in kinds.items()}

    def __repr__(self) -> str:
        remarks = [
            f"{label}: {printable(' '.join(line.split()))}"
            for label, lines in [("warning", self.advice), ("breach", self.breaches)]
            for line in lines
        ]
        passed = "No fault was found." if self.survey else "The contract holds."
        verdict = [passed + " See the warnings above." * bool(self.advice)] * self.ok
        return "\n".join([format_fields(_fields(self)), "", *remarks, *verdict])


def _fields(findings: Findings) -> dict[str, object]:
    if findings.observation_space is None:
        return {"env": findings.env}
    figures = findings.duration_figures()
    durations = ", ".join(f"{name} {value:.4g}" for name, value in figures.items()) or "none valid"
    rewards = _TIMINGS[findings.reward_timing]
    if exact := findings.decisions_with_events:
        others = "" if exact == findings.decisions else f" on {exact:,} decisions, else {rewards}"
        rewards = f"timed exactly by reward_events{others}"
    share = findings.allowed_share
    fields: dict[str, object] = {
        "env": findings.env,
        "observations": findings.observation_space,
        "actions": findings.action_space,
        "stepped": f"{findings.decisions:,} random decisions; {findings.terminated:,} episodes "
        f"terminated and {findings.truncated:,} were truncated",
        "durations": durations if findings.timed else "not reported, so every action lasts 1",
        "reward timing": rewards,
        "masks": "none" if share is None else f"{share:.0%} of actions allowed on average",
    }
    if is_average := findings.objective == "average":
        fields["objective"] = "average: the reward per unit of time, in the long run"
    else:
        fields["gamma"] = f"{describe_gamma(findings.gamma)} ({findings.gamma_origin})"
    if sizes := findings.set_sizes:
        fields["candidates"] = (
            f"{min(sizes):,} to {max(sizes):,} a decision, {sum(sizes) / len(sizes):.3g} on "
            f"average; {sizes.count(1) / len(sizes):.0%} of decisions have only one"
        )
    if findings.repeats is not None:
        fields["replay"] = f"one seed {'repeats' if findings.repeats else 'does not repeat'}"
    if figures.get("mean") and not is_average:
        kept = float((findings.gamma**findings.durations).mean())
        reach = f"about {1 / (1 - kept):,.0f} decisions" if kept < 1 else "without limit"
        fields["look-ahead"] = f"{reach}: an action keeps {kept:.4g} of what follows, on average"
    if not findings.survey:
        return fields
    fields["stepped"] = f"{findings.decisions:,} random decisions"
    return _in_a_models_words(fields, findings.survey)


def _in_a_models_words(fields: dict[str, object], survey: Survey) -> dict[str, object]:
    unneeded = {"observations", "actions", "durations", "reward timing", "masks"}
    unneeded |= set() if survey.is_paid else {"gamma", "look-ahead"}
    own: dict[str, object] = {"env": fields["env"]}
    own |= {f"{each.role} asks".strip(): _in_words(each) for each in survey.questions}
    own["usual"] = "given in every call" if survey.has_usual else "not given in every call"
    own["reward"] = "paid" if survey.is_paid else "none, so name a KPI with --measure"
    if not survey.has_clock:
        own["clock"] = "not set, so each decision takes 1; if the model has one, set agents.clock"
    else:
        own["clock"] = f"the model's own; the time between decisions has {fields['durations']}"
    own["KPIs"] = ", ".join(survey.kpis) or "none"
    return own | {name: value for name, value in fields.items() if name not in unneeded}


def _in_words(question: Question) -> str:
    what = "which item"
    if question.answers:
        what = f"which of {', '.join(map(str, question.answers))}"
    elif question.bounds:
        what = "how much, from {:g} to {:g}".format(*question.bounds)
    return f"{what}; by {', '.join(question.feature_names)}"
