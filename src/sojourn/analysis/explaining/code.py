"""A tree as a Python function with no imports.

Names appear only as literals, or in comments with line breaks spelled out, so none can become code.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
from gymnasium import spaces

from sojourn.analysis.explaining.features import ActionParts, Feature
from sojourn.analysis.explaining.tree import Leaf, Tree, branches, leaf_in_words
from sojourn.core.nested import Nested, map_leaves
from sojourn.core.text import printable
from sojourn.spaces.actors import Rule
from sojourn.spaces.questions import Question
from sojourn.spaces.structure import Space, parts_of

_FIRST_ALLOWED = """\
    def first_allowed({arguments}):
        for option in (*ranking, *range({size})):
            if mask is None or mask[{flag}]:
                return option
        raise ValueError("the mask allows no action")
"""
_FIRST_ALLOWED_ANSWER = """\
    def first_allowed(*ranking):
        return next(answer for answer in ranking if allowed is None or answer in allowed)
"""
_WITHIN_BOUNDS = """\
    def within_bounds(amount):
        return amount if allowed is None else min(max(amount, allowed[0]), allowed[1])
"""


class _Code(str):
    """Stands in a list or a dict as the code that it holds."""

    __repr__ = str.__str__


class RuleWriter:
    def __init__(
        self, features: list[Feature], parts: ActionParts, observation_space: Space
    ) -> None:
        self.features, self.parts = features, parts
        self._mask_key = _key_of_mask(observation_space, parts)

    def source(self, tree: Tree) -> str:
        lines = ["def rule(obs, mask=None):"]
        if self._mask_key:
            lines += ["    if mask is None:", f"        mask = obs[{self._mask_key!r}]", ""]
        if len(choices := self.parts.choices) == 1:
            size = len(choices[0].labels)
            lines.append(_FIRST_ALLOWED.format(arguments="*ranking", size=size, flag="option"))
        elif choices:
            arguments = "offset, size, *ranking"
            lines.append(
                _FIRST_ALLOWED.format(arguments=arguments, size="size", flag="offset + option")
            )
        return "\n".join([*lines, *self._lines(tree, "    "), ""])

    def rule(self, tree: Tree) -> Rule:
        """The source itself is run, so that what is judged is what is saved."""
        names: dict[str, Any] = {}
        exec(self.source(tree), names)
        rule: Rule = names["rule"]
        return rule

    def _lines(self, tree: Tree, indent: str) -> Iterator[str]:
        if isinstance(tree, Leaf):
            words = printable(leaf_in_words(tree, self.parts))
            yield f"{indent}return {self._action(tree)!r}  # {words}"
            return
        for place, (split, is_above, then) in enumerate(branches(tree)):
            if split:
                feature, keyword = self.features[split.feature], "elif" if place else "if"
                cut = repr(split.cut).removesuffix(".0")
                test = f"{feature.code} {'>' if is_above else '<='} {cut}"
                comment = f"  # {printable(feature.name)}" * (feature.name != feature.code)
                yield f"{indent}{keyword} {test}:{comment}"
            else:
                yield f"{indent}else:"
            yield from self._lines(then, indent + "    ")

    def _action(self, leaf: Leaf) -> Nested:
        calls = []
        for choice, ranking in zip(self.parts.choices, leaf.rankings, strict=True):
            place = (choice.offset, len(choice.labels)) if len(leaf.rankings) > 1 else ()
            call = f"first_allowed({', '.join(map(str, place + ranking))})"
            calls.append(_Code(f"{choice.first} + {call}" if choice.first else call))
        pending: dict[bool, Iterator[object]] = {False: iter(calls), True: iter(leaf.controls)}

        def literal(part: Space) -> object:
            values = np.empty(part.shape or (), object)
            for index in np.ndindex(values.shape):
                values[index] = next(pending[isinstance(part, spaces.Box)])
            return values.tolist()

        return map_leaves(literal, parts_of(self.parts.space))


class NamedRuleWriter(RuleWriter):
    """For a Model: the rule takes features by name, and gives the model's own answer."""

    def __init__(self, features: list[Feature], parts: ActionParts, question: Question) -> None:
        codes = question.code_of_features(question.features, "features") or ["0"]
        self.features = [Feature(code, code, False) for code in codes]
        self.parts, self._question = parts, question

    def source(self, tree: Tree) -> str:
        question = self._question
        is_amount = question.lists_amounts or question.bounds
        helper = _WITHIN_BOUNDS if is_amount else _FIRST_ALLOWED_ANSWER
        return "\n".join(
            ["def rule(features, allowed=None):", helper, *self._lines(tree, "    "), ""]
        )

    def _action(self, leaf: Leaf) -> Nested:
        answers, bounds = self._question.answers or [], self._question.bounds
        if bounds:
            amount = f"round({leaf.controls[0]!r})" if type(bounds[0]) is int else leaf.controls[0]
            return _Code(f"within_bounds({amount})")
        if self._question.lists_amounts:
            return _Code(f"within_bounds({answers[leaf.rankings[0][0]]})")
        ranking = dict.fromkeys([*leaf.rankings[0], *range(len(answers))])
        return _Code(f"first_allowed({', '.join(repr(answers[each]) for each in ranking)})")


def _key_of_mask(observation_space: Space, parts: ActionParts) -> str | None:
    """Where an observation holds its own mask, as in PettingZoo's games."""
    seen = observation_space.spaces if isinstance(observation_space, spaces.Dict) else {}
    keys = (key for key in ("action_mask", "action_masks") if key in seen)
    return next((key for key in keys if seen[key].shape == (parts.width,)), None)
