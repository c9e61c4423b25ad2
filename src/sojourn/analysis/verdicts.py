"""Paired results in words: who is ahead, and what to bear in mind."""

import itertools
from collections.abc import Iterator

import numpy as np

from sojourn.scenarios.outcomes import MEASURES
from sojourn.scenarios.results import PairedResults, Standing

_LITTLE_GAIN = 0.5  # of the variance that the difference would have without pairing
SEED_ADVICE = (
    "If the model has any chance in it, it must draw from the seed that it is given: "
    "the rng of build, or self.np_random"
)


def sentence_on(results: PairedResults, a: str, b: str) -> str:
    """How two policies stand, with the better one first."""
    a, b = sorted((a, b), key=results.ranking.index)
    criterion, standing = results.criterion, results.standing(a, b)
    measure = criterion.label + " (lower is better)" * (criterion.sign < 0)
    lead = results.joint_difference(*(a, b)[:: criterion.sign])
    unknown = f"Sojourn cannot tell whether {a} or {b} is better"
    if standing is Standing.AHEAD:
        base = abs(results.mean(b).mean)
        share = f", or {lead.mean / base:.1%}" if 0.0005 * base < lead.mean < base else ""
        return f"{a} is ahead of {b} in {measure}, by {lead}{share}."
    if standing is Standing.LEVEL:
        return f"{a} and {b} have the same {measure} in every scenario."
    if failures := "; and ".join(_failures(results, a, b)):
        return f"{unknown}: {failures}."
    if standing is Standing.ONE_SCENARIO:
        return (
            f"{unknown}: all {results.scenarios:,} scenarios were the same one. In it, the "
            f"{measure} is {results.mean(a)} for {a}, and {results.mean(b)} for {b}. {SEED_ADVICE}."
        )
    if standing is Standing.TOO_FEW:
        return f"{unknown}: too few scenarios have a {criterion.label} to rule out chance."
    if standing is Standing.HEAVY_TAIL:
        return (
            f"{unknown}: {a} leads in {measure} by {lead.mean:,.3g}, but does far worse in a few "
            "scenarios. That tail is too heavy to judge from so few, and more scenarios may tell."
        )
    return (
        f"{a} against {b} is too close to call: the lead in {measure} is {lead}, "
        "which could be chance; more scenarios would narrow that."
    )


def _failures(results: PairedResults, a: str, b: str) -> Iterator[str]:
    for one, other in [(a, b), (b, a)]:
        if count := results.failures(one, other):
            is_early = results.figures.ended_in_warmup[results.policies.index(one)].any()
            what = "ended within the warm-up" if is_early else f"has no {results.criterion.label}"
            yield (
                f"{one} {what} in {count:,} of {results.scenarios:,} scenarios, unlike {other}, "
                "and that must not count in its favour"
            )


def notes_on(results: PairedResults, *, is_game: bool) -> Iterator[str]:
    if not any(each.decisions for own in results.outcomes.values() for each in own):
        yield "no policy was asked for a decision in any scenario"
    if len(results.policies) == 1 and results.are_one_scenario(*results.policies):
        yield f"all {results.scenarios:,} scenarios were the same one. {SEED_ADVICE}"
    yield from _notes_on_gaps(results)
    if not is_game:
        yield from _notes_on_pairing(results)


def _notes_on_gaps(results: PairedResults) -> Iterator[str]:
    def among(count: int, policy: str) -> str:
        return f"in {count:,} of {results.scenarios:,} scenarios under {policy}"

    for policy, ended in zip(results.policies, results.figures.ended_in_warmup, strict=True):
        if ended.any():
            yield f"all was over within the warm-up {among(ended.sum(), policy)}; shorten it"
    for column, (policy, outcomes) in itertools.product(results.columns, results.outcomes.items()):
        if lacking := np.flatnonzero(np.isnan(results.samples(policy, column))).tolist():
            absent = sum(column not in outcomes[index].figures() for index in lacking)
            kinds = [(absent, "was never recorded"), (len(lacking) - absent, "is not finite")]
            yield from (
                f"{MEASURES.get(column, column)} {what} {among(count, policy)}; "
                "those are left out of its mean and differences"
                for count, what in kinds
                if count
            )


def _notes_on_pairing(results: PairedResults) -> Iterator[str]:
    for a, b in itertools.pairwise(results.ranking[:2]):
        both = np.array([results.samples(a), results.samples(b)])
        both = both[:, ~np.isnan(both).any(axis=0)]
        if both.shape[1] < 20 or not np.ptp(both, axis=1).all():
            return
        if (both[0] - both[1]).var() > _LITTLE_GAIN * both.var(axis=1).sum():
            yield (
                f"playing the same scenarios gained little for {a} and {b}. If the model draws "
                "everything from one generator, give arrivals, service times and so on "
                "separate random streams, as with rng.spawn(3), and the intervals may narrow"
            )
