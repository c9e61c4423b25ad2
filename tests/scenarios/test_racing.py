import pytest

from sojourn.scenarios.criterion import Criterion
from sojourn.scenarios.outcomes import Outcome
from sojourn.scenarios.racing import Race
from sojourn.scenarios.results import PairedResults


def race_of(**scores):
    outcomes = {
        name: [Outcome(1, x, x, x, fingerprint=n) for n, x in enumerate(own)]
        for name, own in scores.items()
    }
    results = PairedResults(outcomes, Criterion("score", 1))
    return Race(results.ranking, {}, results)


@pytest.mark.parametrize(
    ("start", "is_beaten"),
    [([-4, -90, -6], True), ([-4, -5, -2, -90, -6, -4], False), ([-4, -90], False)],
)
def test_a_lead_too_erratic_to_measure_counts_if_it_holds_in_all_of_three_or_more(start, is_beaten):
    race = race_of(learned=[-3] * len(start), start=start)
    assert not race.is_surely_better("learned", "start")
    assert race.wins_every_scenario("learned", "start") == is_beaten
