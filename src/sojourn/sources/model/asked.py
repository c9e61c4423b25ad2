"""One call of `ask` or `pick`, checked, and how it fits the questions that a policy knows."""

import math
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import Any

from sojourn.core.errors import ContractError
from sojourn.spaces.questions import (
    BOOLS,
    OWN_LABELS,
    Label,
    Question,
    Unfamiliar,
    amount_within,
    are_flags,
    is_number,
    label_of,
)

MOST_ANSWERS = 1000
MOST_LISTED_AMOUNTS = 32  # a whole amount with more values is learned as a number, and rounded


class _NoUsual:
    def __repr__(self) -> str:
        return "<none>"


NO_USUAL: Any = _NoUsual()  # None may be an answer


@dataclass(slots=True)
class Asked:
    """An answer to it is a label, an amount, or the index of a candidate.

    Attributes:
        features: a dict; or for a pick, one for each candidate.
        options: the model's own values that are allowed, by their labels.
        listed: the labels of all answers, allowed or not.
        bounds: of an amount.
        usual: today's answer, or `NO_USUAL`.
        stream: the agent's number, for a policy with memory, as are `is_first` and `duration`.
    """

    features: Any
    context: Mapping[str, Any] | None = None
    options: dict[Label, Any] | None = None
    listed: list[Label] | None = None
    bounds: tuple[float, float] | None = None
    usual: Any = NO_USUAL
    agent: Hashable = None
    role: str | None = None
    stream: int = 0
    is_first: bool = True
    duration: float = 0.0

    @classmethod
    def among(cls, features: Any, among: Any, allowed: Any, usual: Any) -> "Asked":
        values = _as_list("among", among)
        if not 0 < len(values) <= MOST_ANSWERS:
            raise ContractError(f"among needs 1 to {MOST_ANSWERS:,} answers; for more, use pick")
        listed = values
        if not OWN_LABELS.issuperset(map(type, values)):
            listed = [label_of(value, place) for place, value in enumerate(values)]
        if len(options := dict(zip(listed, values, strict=True))) < len(values):
            raise ContractError(f"among has the same answer twice, or two of one name: {listed}")
        asked = cls(features, None, options, listed)
        if allowed is not None:
            chosen = asked._allowed_labels(allowed)
            asked.options = {label: options[label] for label in listed if label in chosen}
            if not asked.options:
                raise ContractError("allowed leaves no answer")
        asked.usual = usual if usual is NO_USUAL else asked.read(usual, "usual")
        return asked

    @classmethod
    def between(cls, features: Any, between: Any, usual: Any) -> "Asked":
        ends = _as_list("between", between)
        is_finite = all(is_number(end) and math.isfinite(end) for end in ends)
        if len(ends) != 2 or not is_finite or ends[0] > ends[1]:
            raise ContractError(
                f"between must be two finite numbers, low and high, not {between!r}"
            )
        kind = int if all(type(end) is int or isinstance(end, Integral) for end in ends) else float
        asked = cls(features, bounds=(kind(ends[0]), kind(ends[1])))
        if usual is not NO_USUAL:
            asked.read(usual, "usual")
            asked.usual = usual  # not rounded: it must give the original's figures
        return asked

    @property
    def is_pick(self) -> bool:
        return self.options is None and self.bounds is None

    @property
    def feature_names(self) -> Any:
        own = self.features[0] if self.is_pick else self.features
        if type(own) is not dict and not isinstance(own, Mapping):
            raise ContractError(f"features must be a dict from names to values, not {own!r}")
        return own.keys()

    def read(self, value: Any, who: str) -> Any:
        """The answer that `who` means by one of the model's own values, or by an index."""
        if self.options is not None:
            for label, option in self.options.items():
                if option is value or (type(is_same := option == value) in BOOLS and is_same):
                    return label
            raise ContractError(
                f"{who} is {value!r}, but only {list(self.options)[:20]} are allowed"
            )
        if self.bounds is None:
            if not (isinstance(value, Integral) and 0 <= int(value) < len(self.features)):
                raise ContractError(
                    f"{who} is {value!r}, and no index of {len(self.features)} items"
                )
            return int(value)
        if not (is_number(value) and self.bounds[0] <= value <= self.bounds[1]):
            raise ContractError(f"{who} is {value!r}, but only {self.bounds} is allowed")
        return amount_within(value, self.bounds)

    def question_among(self, questions: Sequence[Question]) -> Question:
        """The one that it is a case of. One that has lost a feature is found too, to be named."""
        names = self.feature_names
        for question in questions:
            if question.features.keys() == names and self.is_like(question):
                return question
        for question in questions:
            if question.features.keys() > names and self.is_like(question):
                return question
        raise Unfamiliar(f"its question, about {list(names)}, is new")

    def is_like(self, question: Question) -> bool:
        """In all but its features."""
        if self.role not in (None, question.role) or self.is_pick != question.is_pick:
            return False
        if self.listed is not None:
            is_known = not question.index_of.keys().isdisjoint(self.listed)
            return is_known and not question.lists_amounts
        return self.is_pick or question.bounds is not None or question.lists_amounts

    def as_input(self, question: Question) -> tuple[Any, list[bool] | None]:
        """Its observation and its mask."""
        allowed = self.bounds if self.options is None else list(self.options)
        return question.observation(self.features, self.context or {}), question.mask(allowed)

    def answer_for(self, question: Question, action: Any) -> Any:
        answer = question.answer_for(action)
        return amount_within(answer, self.bounds) if self.bounds else answer

    def action_for(self, question: Question, answer: Any) -> float:
        """The way back, to the nearest that `question` has."""
        if question.bounds:
            return amount_within(answer, question.bounds)
        if self.bounds and question.answers:
            amounts: list[Any] = question.answers
            return amount_within(answer, (amounts[0], amounts[-1])) - amounts[0]  # type: ignore[no-any-return]
        if self.is_pick:
            return int(answer)
        if answer not in question.index_of:
            raise Unfamiliar(f"the answer {answer!r} is new")
        return question.index_of[answer]

    def _allowed_labels(self, allowed: Any) -> list[Label]:
        listed, is_set = self.listed or [], isinstance(allowed, set | frozenset)
        given = list(allowed) if is_set else _as_list("allowed", allowed)
        if is_set or not are_flags(given, listed):
            return [self.read(value, "one of allowed") for value in given]
        if any(type(label) is bool for label in listed):
            raise ContractError(
                f"allowed={given} may mean these answers, or a flag for each; give a set of answers"
            )
        return [label for label, flag in zip(listed, given, strict=True) if flag]


def _as_list(name: str, values: Any) -> list[Any]:
    if type(values) is list:
        return values.copy()
    if isinstance(values, str | set | frozenset) or not hasattr(values, "__iter__"):
        raise ContractError(f"{name} must be a list, not {values!r}")
    return list(values)
