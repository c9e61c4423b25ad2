"""Paired results in words: who is ahead, and what to bear in mind."""

import itertools
import math
from collections.abc import Iterator, Mapping

import numpy as np

from sojourn.analysis.units import Units
from sojourn.core.statistics import Statistic
from sojourn.scenarios.outcomes import MEASURES
from sojourn.scenarios.results import PairedResults, Standing

_LITTLE_GAIN = 0.5  # of the variance that the difference would have without pairing
SEED_ADVICE = (
    "If the model has any chance in it, it must draw from the seed that it is given: "
    "a model's seed, the rng of build, or self.np_random"
)


def sentence_on(results: PairedResults, a: str, b: str, units: Units) -> str:
    """How two policies stand, with the better one first."""
    a, b = sorted((a, b), key=results.ranking.index)
    column, ours, theirs = results.criterion.column, results.status(a), results.status(b)
    if theirs == "broken":
        means = " against ".join(units.show(results.mean(each), column) for each in (a, b))
        opening = {
            "kept": f"{a} is ahead of {b}, which breaks a limit",
            "cannot tell": f"{b} breaks a limit, and {a} may or may not",
            "broken": f"Both {a} and {b} break a limit, and {a} comes nearer",
        }[ours]
        return f"{opening}. In {units.label(column)} they stand at {means}."
    sentence = _on_the_measure(results, a, b, units)
    unsure = [name for name in (a, b) if results.status(name) != "kept"]
    if not unsure or results.is_ahead(a, b):
        return sentence
    who = f"{unsure[0]} keeps" if len(unsure) == 1 else "either keeps"
    return f"{sentence} But Sojourn cannot tell whether {who} the limits; more scenarios may."


def sentences_on_limits(results: PairedResults, units: Units) -> Iterator[str]:
    wording = {"kept": "kept by", "broken": "broken by", "cannot tell": "cannot tell for"}
    for limit in results.criterion.limits:
        figures = (
            units.show(results.mean(n, limit.column), limit.column) for n in results.policies
        )
        each = zip(limit.statuses(results.figures), results.policies, figures, strict=True)
        parts = (f"{wording[status]} {name} ({figure})" for status, name, figure in each)
        yield f"The limit of {units.limit(limit)}: {'; '.join(parts)}."


def sentence_on_prices(results: PairedResults, prices: Mapping[str, float], units: Units) -> str:
    """What loosening each limit would buy, for a round step that is small beside it."""
    criterion, parts = results.criterion, list[str]()
    for limit in {each.column: each for each in criterion.limits}.values():
        price = prices[limit.column]
        step = 10.0 ** math.floor(math.log10(limit.scale) - 0.5)
        gain = units.show(float(f"{price * step:.2g}"), criterion.column, is_gap=True)
        parts.append(
            f"Loosening the limit on {units.label(limit.column)} by "
            f"{units.show(step, limit.column, is_gap=True)} would gain about {gain} in "
            f"{units.label(criterion.column)}."
            if price
            else f"The limit on {units.label(limit.column)} costs next to nothing."
        )
    return " ".join(parts)


def _on_the_measure(results: PairedResults, a: str, b: str, units: Units) -> str:
    a, b = sorted((a, b), key=results.ranking_by_measure.index)
    criterion, standing = results.criterion, results.standing(a, b)
    measure = units.label(criterion.column) + " (lower is better)" * (criterion.sign < 0)
    lead = results.joint_difference(*(a, b)[:: criterion.sign])
    by = units.show(lead, criterion.column, is_gap=True)
    unknown = f"Sojourn cannot tell whether {a} or {b} is better"
    if standing is Standing.AHEAD:
        base = abs(results.mean(b).mean)
        share = f", or {lead.mean / base:.1%}" if 0.0005 * base < lead.mean < base else ""
        verb = "is ahead of" if results.status(a) == "kept" else "leads"
        return f"{a} {verb} {b} in {measure}, by {by}{share}."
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
        f"{a} against {b} is too close to call: {a} leads in {measure} by {by}, "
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
            kpi = column if column in results.figures.columns else Statistic.of(column).kpi
            absent = sum(kpi not in outcomes[index].figures() for index in lacking)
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
                f"the margins are wider than they need be, since {a} and {b} meet different luck "
                "in the same scenario. If the model draws everything from one generator, give "
                "arrivals, service times and so on separate random streams, each from the seed"
            )
