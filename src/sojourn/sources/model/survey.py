"""Finding out what a model asks and records, by playing it."""

import itertools
from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

from sojourn.core.errors import ContractError, exit_as_error
from sojourn.core.generators import globals_kept, seed_globals
from sojourn.core.kpis import column_name
from sojourn.sources.accounts import Totals
from sojourn.sources.base import Window
from sojourn.sources.model.agents import Agent
from sojourn.sources.model.answers import random_answer
from sojourn.sources.model.asked import MOST_LISTED_AMOUNTS, NO_USUAL, Asked
from sojourn.sources.model.function import ModelFunction
from sojourn.sources.model.replication import Replication
from sojourn.sources.roles import NO_ROLE
from sojourn.spaces.questions import Columns, Label, Question, is_number, label_of

_ENOUGH_DECISIONS, _FEWEST_REPLICATIONS, _MOST_REPLICATIONS = 2000, 2, 200
_MOST_LABELS, _MOST_ROLES = 100, 50
_FIRST_SEED = 2**31 - 1000  # near the top, where no seed that people type lies


@dataclass(frozen=True)
class Survey:
    """What a few replications have shown.

    Attributes:
        totals: those of the replications, which tell the KPIs that there are.
        only_returned: the columns of those that come with the end alone.
        has_usual: whether every call carried the answer of today's rule.
        is_paid: whether the model has a reward.
        has_clock: whether it tells the time.
        has_fixed_length: whether all ended at about the same time on the model's own clock.
    """

    questions: list[Question]
    totals: list[Totals]
    only_returned: frozenset[str]
    has_usual: bool
    is_paid: bool
    has_clock: bool
    has_fixed_length: bool

    @property
    def kpis(self) -> list[str]:
        return list(dict.fromkeys(name for each in self.totals for name in each.kpis))


def survey_of(model: ModelFunction) -> Survey:
    """Replications take turns between today's rule and random answers, which go other ways."""
    notes, rng, runs = _Notes(), np.random.default_rng(0), list[Replication]()

    def answer(is_usual: bool, _: Agent, asked: Asked) -> Any:
        notes.add(asked)
        return (
            asked.usual if is_usual and asked.usual is not NO_USUAL else random_answer(asked, rng)
        )

    with globals_kept():
        for number in range(_MOST_REPLICATIONS):
            if number >= _FEWEST_REPLICATIONS and notes.decisions >= _ENOUGH_DECISIONS:
                break
            seed_globals(seed := _FIRST_SEED + number)
            runs.append(Replication(model, partial(answer, not number % 2), Window()))
            try:
                runs[-1].run(seed)
            except SystemExit as request:
                raise exit_as_error(request, "the model") from None
    if not notes.decisions:
        raise ContractError(
            f"in {len(runs)} replications the model never asked for a decision; call agent.ask, "
            "or agent.pick with two or more items, or let two wait at an agent.resource"
        )
    ends = [run.clock.last for run in runs]
    return Survey(
        questions=notes.questions(),
        totals=[run.totals() for run in runs],
        only_returned=frozenset(column_name(n) for run in runs for n in run.kpis.only_returned),
        has_usual=notes.has_usual,
        is_paid=any(run.is_paid for run in runs),
        has_clock=(has_clock := bool(runs[0].clock.function)),
        has_fixed_length=has_clock and max(ends) - min(ends) <= 0.02 * max(ends),
    )


@dataclass
class _Kind:
    """What the calls of one question have shown so far."""

    role: str | None
    first: Asked
    agents: dict[Hashable, None] = field(default_factory=dict)
    features: dict[str, dict[str, None] | None] = field(default_factory=dict)
    context: dict[str, dict[str, None] | None] = field(default_factory=dict)
    answers: dict[Label, None] = field(default_factory=dict)
    bounds: tuple[float, float] | None = None

    def has_form_of(self, asked: Asked) -> bool:
        first = self.first
        return asked.is_pick == first.is_pick and (asked.listed is None) == (first.listed is None)

    def has_answers_of(self, asked: Asked) -> bool:
        if asked.listed is None:
            return self.has_form_of(asked)
        return any(label in self.answers for label in asked.listed)

    def has_features_of(self, asked: Asked) -> bool:
        context = (asked.context or {}).keys()
        return self.features.keys() == asked.feature_names and self.context.keys() == context

    def add(self, asked: Asked) -> None:
        is_first, self.agents[asked.agent] = not self.agents, None
        for row in asked.features if asked.is_pick else [asked.features]:
            _note_values(self.features, row, is_first)
            is_first = False
        _note_values(self.context, asked.context or {}, asked is self.first)
        self.answers |= dict.fromkeys(asked.listed or ())
        if asked.bounds:
            low, high = self.bounds or asked.bounds
            is_whole = type(low) is type(asked.bounds[0]) is int
            ends = min(low, asked.bounds[0]), max(high, asked.bounds[1])
            self.bounds = ends if is_whole else (float(ends[0]), float(ends[1]))

    def question(self, role: str) -> Question:
        known = partial(
            Question, role=role, features=_sorted(self.features), context=_sorted(self.context)
        )
        low, high = self.bounds or (0.0, 0.0)
        if type(low) is int and high - low < MOST_LISTED_AMOUNTS:
            return known(answers=[*range(low, int(high) + 1)], lists_amounts=True)
        return known(answers=list(self.answers) or None, bounds=self.bounds)


class _Notes:
    def __init__(self) -> None:
        self._kinds: list[_Kind] = []
        self._kind_of: dict[Hashable, _Kind] = {}  # by agent
        self.decisions, self.has_usual = 0, True

    def add(self, asked: Asked) -> None:
        self.decisions += 1
        self.has_usual &= asked.usual is not NO_USUAL
        if (kind := self._kind_of.get(asked.agent)) is None:
            kind = self._kind_of[asked.agent] = self._kind_for(asked)
        elif not kind.has_form_of(asked) or not (
            kind.has_answers_of(asked) or kind.has_features_of(asked)
        ):
            raise ContractError("it asks two different questions; give each an agent of its own")
        kind.add(asked)

    def questions(self) -> list[Question]:
        if len(self._kinds) == 1:
            return [self._kinds[0].question(self._kinds[0].role or NO_ROLE)]
        roles: list[str] = []
        for kind in self._kinds:
            name = kind.role or _common_name(list(kind.agents))
            names = itertools.chain([name], (f"{name} {n}" for n in itertools.count(2)))
            roles.append(next(each for each in names if each not in roles))
        return [kind.question(role) for kind, role in zip(self._kinds, roles, strict=True)]

    def _kind_for(self, asked: Asked) -> _Kind:
        for kind in (each for each in self._kinds if each.role == asked.role):
            is_alike = kind.has_answers_of(asked) and kind.has_features_of(asked)
            if is_alike or asked.role is not None:
                return kind
        if len(self._kinds) == _MOST_ROLES:
            raise ContractError(
                f"agents ask over {_MOST_ROLES} different questions; those that are to share a "
                "policy need the same names for their features, and the same answers"
            )
        self._kinds.append(_Kind(asked.role, asked))
        return self._kinds[-1]


def _note_values(known: dict[str, dict[str, None] | None], given: Any, is_first: bool) -> None:
    if not isinstance(given, Mapping) or not all(type(name) is str for name in given):
        raise ContractError(f"features must be a dict from names to values, not {given!r}")
    if not is_first and (odd := known.keys() ^ given.keys()):
        what = "has vanished" if (name := min(odd)) in known else "was missing at first"
        raise ContractError(
            f"the feature {name!r} {what}; give every feature each time, with a stand-in such as 0 "
            "where it does not apply. Another question needs another agent"
        )
    for name, value in given.items():
        label = None if is_number(value) else label_of(value, -1)
        if label == -1:
            raise ContractError(f"the feature {name!r} must be a number or a label, not {value!r}")
        labels = known.setdefault(name, None if is_number(value) else {})
        if (labels is None) != is_number(value):
            was = "label" if labels else "number"
            raise ContractError(f"the feature {name!r} is {value!r} now, but was a {was}")
        if labels is None:
            continue
        labels[str(label)] = None
        if len(labels) > _MOST_LABELS:
            raise ContractError(
                f"the feature {name!r} has over {_MOST_LABELS} labels; a name or an id tells a "
                "policy nothing, so give what lies behind it"
            )


def _sorted(columns: dict[str, dict[str, None] | None]) -> Columns:
    return {name: None if labels is None else sorted(labels) for name, labels in columns.items()}


def _common_name(agents: list[Hashable]) -> str:
    """Such as "crane" for "crane 1" and "crane 2"; or else the first's own."""
    firsts = (agent[0] if isinstance(agent, tuple) and agent else agent for agent in agents)
    stems = {str(agent).rstrip("0123456789").rstrip("_- ") for agent in firsts}
    return (stems.pop() if len(stems) == 1 and len(agents) > 1 else "") or str(agents[0])
