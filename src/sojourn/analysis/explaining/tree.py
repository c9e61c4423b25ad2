"""A decision tree, and how it reads in words."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

from sojourn.analysis.explaining.features import ActionParts, Feature

_FALLBACKS_IN_WORDS = 2


@dataclass(frozen=True)
class Leaf:
    rankings: tuple[tuple[int, ...], ...]  # for each choice, its options from the favourite down
    controls: tuple[float, ...]


@dataclass(frozen=True)
class Split:
    feature: int
    cut: float
    above: Tree
    below: Tree  # or equal


Tree: TypeAlias = Leaf | Split


class Line(NamedTuple):
    depth: int
    condition: str  # "if ...", "else if ...", "otherwise" or "always"
    action: str  # empty where further conditions follow


def count_leaves(tree: Tree) -> int:
    return 1 if isinstance(tree, Leaf) else count_leaves(tree.above) + count_leaves(tree.below)


def leaves_in_words(count: int) -> str:
    return "1 leaf" if count == 1 else f"{count} leaves"


def branches(tree: Tree) -> Iterator[tuple[Split | None, bool, Tree]]:
    """An if-elif-else chain: each test, whether it asks for "above", and what follows from it.

    The smaller side comes first, which keeps the nesting shallow. The last test is None.
    """
    while isinstance(tree, Split):
        is_above = count_leaves(tree.above) <= count_leaves(tree.below)
        yield tree, is_above, tree.above if is_above else tree.below
        tree = tree.below if is_above else tree.above
    yield None, False, tree


def in_words(
    tree: Tree, features: list[Feature], parts: ActionParts, depth: int = 0
) -> Iterator[Line]:
    for place, (split, is_above, then) in enumerate(branches(tree)):
        if split:
            test = _test_in_words(features[split.feature], split.cut, is_above)
            condition = f"{'else if' if place else 'if'} {test}"
        else:
            condition = "otherwise" if place else "always"
        if isinstance(then, Leaf):
            yield Line(depth, condition, leaf_in_words(then, parts))
        else:
            yield Line(depth, condition, "")
            yield from in_words(then, features, parts, depth + 1)


def leaf_in_words(leaf: Leaf, parts: ActionParts) -> str:
    words = []
    for choice, ranking in zip(parts.choices, leaf.rankings, strict=True):
        favourite, *rest = (choice.labels[option] for option in ranking)
        others = ", then ".join(rest[:_FALLBACKS_IN_WORDS]) + ", ..." * (
            len(rest) > _FALLBACKS_IN_WORDS
        )
        words.append(f"{favourite} (if not allowed: {others})" if rest else favourite)
    settings = zip(parts.controls, leaf.controls, strict=True)
    return ", ".join([*words, *(f"{control.name} = {value:.12g}" for control, value in settings)])


def _test_in_words(feature: Feature, cut: float, is_above: bool) -> str:
    if feature.spans_0_to_1 and cut == 0:  # only whole numbers are cut at one of their values
        return f"{feature.name} is {'true' if is_above else 'false'}"
    return f"{feature.name} {'>' if is_above else '<='} {cut:.12g}"
