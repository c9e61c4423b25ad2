"""A `Policy` that was trained on a Model, called in that model's own words."""

from collections.abc import Mapping, Sequence
from itertools import compress
from typing import Any

from sojourn.core.errors import InputError
from sojourn.spaces.questions import Question, amount_within, are_flags, label_of


class NamedCall:
    """`allowed` is what a rule gets: the answers that may be given, or an amount's two bounds."""

    def __init__(self, question: Question, features: Any, allowed: Any) -> None:
        self._question, self._allowed = question, allowed
        self._own_values: dict[Any, Any] = {}  # by label
        if allowed is not None and (question.bounds or question.lists_amounts):
            if not (isinstance(allowed, Sequence) and len(allowed) == 2):
                raise InputError(f"an amount takes its two bounds, not {allowed!r}")
        elif allowed is not None and question.answers:
            self._own_values = _by_label(list(allowed), question)
            allowed = list(self._own_values)
        self.obs = question.observation(features)
        self.mask = allowed if question.is_pick else question.mask(allowed)

    @staticmethod
    def fits(question: Question, obs: Any) -> bool:
        """Whether `obs` is features by name, and not the numbers that stand for them."""
        if question.is_pick:
            return isinstance(obs, list | tuple) and bool(obs) and isinstance(obs[0], Mapping)
        return isinstance(obs, Mapping)

    def answer(self, action: Any) -> Any:
        answer = self._question.answer_for(action)
        if self._question.bounds and self._allowed is not None:
            return amount_within(answer, self._allowed)
        return self._own_values.get(answer, answer)


def _by_label(allowed: list[Any], question: Question) -> dict[Any, Any]:
    answers = question.answers or []
    if are_flags(allowed, answers) and not any(type(label) is bool for label in answers):
        allowed = list(compress(answers, allowed))
    by_label = {label_of(value, place): value for place, value in enumerate(allowed)}
    has_places = any(label_of(value, 0) != label_of(value, 1) for value in allowed)
    if has_places and len(allowed) < len(answers):
        raise InputError("these answers have no names, so give all of them, or a flag for each")
    return by_label
