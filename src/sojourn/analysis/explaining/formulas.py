"""A priority formula for candidates: a weighted sum of a few terms, of which the highest wins.

Terms are added one at a time, each the one that best explains the policy's choices under a
conditional logit (McFadden, 1974). Names appear only in comments or as literals, so none can
become code.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import permutations, product
from typing import Any

import numpy as np

from sojourn.core.nested import Array
from sojourn.core.text import printable
from sojourn.spaces.actors import Rule
from sojourn.spaces.candidates import Candidates
from sojourn.spaces.questions import Question

_MOST_TO_COMBINE = 8  # of the features, and again of the context
_RIDGE = 1e-4  # a rule's choices may be told apart perfectly, and would have infinite weights
_NEWTON_STEPS = 12

_SOURCE = """\
def rule(obs, mask=None):
    def priority(index):
        row = [float(value) for value in obs["candidates"][index]]
{context}        return (
{terms}
        )

    allowed = (i for i in range(len(obs["candidates"])) if mask is None or mask[i])
    return max(allowed, key=priority)
"""
_NAMED_SOURCE = """\
def rule(items, allowed=None):
    def priority(index):
        item = items[index]
        return (
{terms}
        )

    return max(range(len(items)), key=priority)
"""


@dataclass(frozen=True)
class Formula:
    """Each term is a template, in which `{0}` is the first feature, and the context follows."""

    terms: tuple[tuple[float, str], ...]

    def source(self, space: Candidates, question: Question | None = None) -> str:
        """For a Model's `question`, it takes a dict for each item."""
        if question:
            own = question.code_of_features(question.features, "item") or ["0"]
            terms = self._lines(own + question.code_of_features(question.context, "item"))
            return _NAMED_SOURCE.format(terms="\n".join(f"            {term}" for term in terms))
        lines = zip(self._lines(_codes(space)), self.in_words(space), strict=True)
        context = '        context = [float(value) for value in obs["context"]]\n'
        return _SOURCE.format(
            context=context * bool(space.context),
            terms="\n".join(f"            {code}  # {printable(words)}" for code, words in lines),
        )

    def rule(self, space: Candidates, question: Question | None = None) -> Rule:
        """The source itself is run, so that what is judged is what is saved."""
        names: dict[str, Any] = {}
        exec(self.source(space, question), names)
        rule: Rule = names["rule"]
        return rule

    def in_words(self, space: Candidates) -> list[str]:
        return self._lines(space.features + space.context)

    def _lines(self, names: Sequence[str]) -> list[str]:
        return [
            f"{'-' if weight < 0 else '+'} {f'{abs(weight):g} * ' * (abs(weight) != 1)}"
            + term.format(*names)
            for weight, term in self.terms
        ]


def _codes(space: Candidates) -> list[str]:
    parts = {"row": space.features, "context": space.context}
    return [f"{part}[{i}]" for part, names in parts.items() for i in range(len(names))]


class FormulaFitter:
    """`columns` has each allowed row's features and context. `chosen` indexes those rows."""

    def __init__(self, columns: Array, offsets: Array, chosen: Array) -> None:
        self._columns, self._chosen = columns.astype(np.float64).T, chosen
        self._starts, self._sizes = offsets[:-1], np.diff(offsets)

    def formulas(self, features: list[int], context: list[int]) -> Iterator[Formula]:
        """Ever longer ones. Both lists name the columns to use, the most important first."""
        terms = list(self._terms(features, context[:_MOST_TO_COMBINE]))
        values = np.empty((len(terms), self._columns.shape[1]), np.float32)
        spreads = np.empty(len(terms))
        for i, term in enumerate(terms):
            own = self._values(term)
            own = own - own[self._chosen].repeat(self._sizes)  # only differences in a set count
            spreads[i] = np.sqrt(np.mean(own**2))
            values[i] = own / (spreads[i] or 1)
        used: list[int] = []
        weights = np.zeros(0)
        while (gains := self._gains(values, used, weights)).max() > 1:
            used.append(int(gains.argmax()))
            weights = self._fit(values[used].astype(np.float64), np.append(weights, 0))
            plain = weights / spreads[used]
            scaled = (_rounded(weight / abs(plain[0])) for weight in plain)
            yield Formula(tuple(zip(scaled, (terms[i] for i in used), strict=True)))

    def _terms(self, features: list[int], context: list[int]) -> Iterator[str]:
        """The plainest come first, and so win a tie."""
        yield from (f"{{{a}}}" for a in features)
        main = features[:_MOST_TO_COMBINE]
        divisors = {
            b: f"max({{{b}}}, {_rounded(self._columns[b].mean() / 10, digits=1):g})"
            for b in main
            if self._columns[b].min() >= 0 < self._columns[b].max()
        }
        for a in main:
            cuts = sorted({0, *map(_rounded, np.quantile(self._columns[a], [0.25, 0.5, 0.75]))})
            yield from (f"{end}({{{a}}}, {cut:g})" for cut in cuts for end in ("max", "min"))
        yield from (f"1 / {divisor}" for divisor in divisors.values())
        yield from (f"{{{a}}} * {{{b}}}" for a, b in product(main, main + context) if a <= b)
        for a, b in permutations(main, 2):
            yield from (f"max({{{a}}} - {times}{{{b}}}, 0)" for times in ("", "2 * "))
            if b in divisors:
                yield f"{{{a}}} / {divisors[b]}"

    def _values(self, term: str) -> Array:
        code = term.format(*(f"x[{i}]" for i in range(len(self._columns))))
        values: Array = eval(code, {"x": self._columns, "max": np.maximum, "min": np.minimum})
        return values

    def _chances(self, values: Array, weights: Array) -> tuple[Array, float]:
        """Each row's chance, and the loss. The chosen row's terms are all 0."""
        scores = weights @ values
        peaks = np.maximum.reduceat(scores, self._starts)
        odds = np.exp(scores - peaks.repeat(self._sizes))
        totals = np.add.reduceat(odds, self._starts)
        loss = np.mean(peaks + np.log(totals)) + _RIDGE * weights @ weights / 2
        return odds / totals.repeat(self._sizes), float(loss)

    def _centred(self, values: Array, chances: Array) -> tuple[Array, Array]:
        """The loss's gradient for each term, and a factor whose square is its Hessian."""
        means = np.add.reduceat(values * chances, self._starts, axis=1)
        centred = values - means.repeat(self._sizes, axis=1)
        return means.mean(axis=1), centred * np.sqrt(chances / len(self._sizes))

    def _fit(self, values: Array, weights: Array) -> Array:
        for _ in range(_NEWTON_STEPS):
            chances, loss = self._chances(values, weights)
            gradient, factor = self._centred(values, chances)
            hessian = factor @ factor.T + _RIDGE * np.eye(len(weights))
            step = np.linalg.solve(hessian, gradient + _RIDGE * weights)
            while self._chances(values, weights - step)[1] > loss + 1e-12:
                step /= 2
            weights = weights - step
        return weights

    def _gains(self, values: Array, used: list[int], weights: Array) -> Array:
        """Rao's score statistic for adding each term. It is about 1 for one that is of no use."""
        chances = self._chances(values[used], weights)[0].astype(np.float32)
        gradient, factor = self._centred(values, chances)
        basis = np.linalg.qr(factor[used].T)[0] if used else factor[:0].T
        curvature = (factor**2).sum(axis=1)
        left = curvature - ((factor @ basis) ** 2).sum(axis=1)
        is_new = left > 1e-3 * curvature
        gains: Array = is_new * len(self._sizes) * gradient**2 / (abs(left) + _RIDGE)
        return gains


def _rounded(value: float, digits: int = 2) -> float:
    return float(f"{value:.{digits}g}")
