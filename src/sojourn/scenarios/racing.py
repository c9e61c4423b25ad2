"""Choosing among policies by paired differences. Whoever is clearly behind stops playing."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import NamedTuple

from sojourn.core.actor import Actor
from sojourn.scenarios.batches import Batch, BatchPlayer
from sojourn.scenarios.outcomes import Outcome
from sojourn.scenarios.results import PairedResults

_ROUNDS = 4
_LEAST_SCENARIOS = 4  # in a round, if they can be cut
_FEWEST_WINS = 3  # a small budget affords no more, and the verdict still guards the choice


class Race(NamedTuple):
    """`ranking` is best first. `results` are those of all who played to the end, if any did."""

    ranking: list[str]
    means: dict[str, float]
    results: PairedResults | None

    def is_surely_better(self, a: str, b: str) -> bool:
        """One that has stopped playing was surely behind."""
        if not self.results or a not in self.results.policies:
            return False
        return b not in self.results.policies or self.results.is_surely_better(a, b)

    def wins_every_scenario(self, a: str, b: str) -> bool:
        """A sign test. It tells of a lead that is too erratic for a few scenarios to measure."""
        results = self.results
        if not (results and {a, b} <= {*results.policies}):
            return False
        return results.wins(a, b) == results.scenarios >= _FEWEST_WINS


def race(
    batches: BatchPlayer, actors: Mapping[str, Actor], batch: Batch, *, needed: Collection[str] = ()
) -> Race:
    """`batch.decisions` are for all policies together. Earlier ones win ties.

    Those that are `needed` play on, however far behind.
    """
    outcomes: dict[str, list[Outcome]] = {name: [] for name in actors}
    behind, means, results, spent = list[str](), dict[str, float](), None, 0
    share = batch.decisions / _ROUNDS / len(actors)
    # A cut shifts all policies alike, which does no harm to a difference, but does to a limit.
    least = 1 if batches.criterion.limits else _LEAST_SCENARIOS
    batches.prepare(turn := replace(batch, decisions=share, least_scenarios=least))
    while len(outcomes) > 1:
        cost = len(outcomes) * batches.cost_of(turn)
        if spent + cost > batch.limit or (spent and spent + cost / 2 > batch.decisions):
            break
        playing = [actors[name] for name in outcomes]
        played = batches.play(playing, replace(turn, limit=batch.limit - spent))
        spent += max(sum(each.decisions for own in played for each in own), 1)
        if batches.ran_short and results:
            break  # with nothing else to go by, even scenarios that the limit has cut must do
        outcomes = {name: outcomes[name] + own for name, own in zip(outcomes, played, strict=True)}
        results = PairedResults(outcomes, batches.criterion)
        leader, *others = results.ranking
        now = {name: results.mean(name).mean for name in outcomes}
        luck = now[leader] - means.get(leader, 0)  # so that those who have stopped keep their gaps
        means = {name: means[name] + luck for name in behind} | now
        lost = [n for n in others if n not in needed and results.is_surely_better(leader, n)]
        if results.criterion.limits:
            lost = _repeats(results, {*needed, *lost}) + lost
        behind, outcomes = lost + behind, {n: own for n, own in outcomes.items() if n not in lost}
        if all(results.is_level(leader, name) for name in outcomes) and results.scenarios >= 8:
            break
    standing = [name for name in (results.ranking if results else outcomes) if name in outcomes]
    return Race(standing + behind, means, results)


def _repeats(results: PairedResults, exempt: Collection[str]) -> list[str]:
    """Those that act as an earlier one does. Near a limit, their scenarios are better spent."""
    ranking = results.ranking
    return [
        name
        for place, name in enumerate(ranking)
        if name not in exempt and any(results.is_level(each, name) for each in ranking[:place])
    ]
