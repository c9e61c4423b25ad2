"""`fit` on logs of mostly fixed rules, against exact values. `benchmarks.fit_claims` has more."""

import numpy as np
import pandas as pd
import pytest

import sojourn
from tests.support.logged_problems import (
    CAMPAIGN,
    DEBT,
    DEBT_WITH_GAPS,
    DOSE_BY_RULE,
    PRESS,
    PROBLEMS,
)
from tests.support.oar_frames import oar

pytestmark = pytest.mark.filterwarnings("ignore::sojourn.SojournWarning")


def fitted(problem, episodes, seed=0):
    return sojourn.fit(problem.log(episodes, seed), seed=seed, **problem.fit_options())


def covered(problem, run):
    value, report = problem.value_of(run, latest=True), run.report()
    truths = {"new": value, "logged": problem.logged_value, "gain": value - problem.logged_value}
    return [
        getattr(report, name).low <= x <= getattr(report, name).high for name, x in truths.items()
    ]


def test_the_debt_problem_has_its_known_values():
    assert (round(DEBT.logged_value), round(DEBT.best_value)) == (95, 239)


def test_on_the_debt_problem_it_wins_over_half_of_the_gain_and_says_so():
    run = fitted(DEBT, 5000)
    assert DEBT.value_of(run) > (DEBT.logged_value + DEBT.best_value) / 2
    assert (run.report().verdict, covered(DEBT, run)) == ("better", [True] * 3)

    stages = DEBT.grid[:31, 0]
    advice = run.recommend(pd.DataFrame({"stage": stages}))
    actions = np.append(advice["action"], [3] * 10)
    gains = DEBT.values([(1, actions)]) - DEBT.values(DEBT.habit(*DEBT.grid.T))
    assert abs(advice["expected gain"] - gains[:31]).mean() < 0.15 * gains[:31].mean()
    largest = run.report().checks.departures[0]
    low, high = map(int, largest.where[0].removeprefix("stage is ").split(" to "))
    assert set(actions[low : high + 1]) == {int(largest.advised)}
    assert {0 if stage < 12 else 2 for stage in (low, high)} == {int(largest.usual)}


@pytest.mark.parametrize("seed", range(2))
def test_where_only_the_rule_was_tried_it_keeps_to_the_rule(seed):
    run, stages = fitted(DEBT_WITH_GAPS, 1000, seed), np.arange(21, 60)
    table = pd.DataFrame({"stage": stages}).assign(**{f"noise {i}": 0 for i in range(5)})
    actions = run.recommend(table)["action"]
    assert actions.to_list() == np.where(stages < 30, 2, 3).tolist()
    assert run.report().checks.columns == ("stage",)


@pytest.mark.parametrize("seed", range(3))
def test_a_short_log_is_enough_to_see_where_an_action_was_never_tried(seed):
    run = fitted(PRESS, 200, seed)
    assert {"heat", "load"} <= set(run.report().checks.columns)
    assert PRESS.value_of(run, latest=True) > PRESS.logged_value


def test_a_column_that_only_sets_the_size_of_a_rare_reward_is_seen_to_matter():
    rng = np.random.default_rng(0)
    owed, pays = rng.choice([30, 300], 600), rng.random(600) < 0.12
    columns = {
        "obs0_owed": owed,
        "obs0_noise": rng.random(600),
        "act0_a": rng.integers(2, size=600),
    }
    log = oar(pays.cumsum() - pays, range(600), owed * pays, term1_end=pays, **columns)
    assert sojourn.fit(log).report().checks.columns == ("owed",)


@pytest.mark.parametrize("problem", [CAMPAIGN, DOSE_BY_RULE], ids=["best rule", "no other tried"])
def test_no_gain_is_claimed_where_the_log_cannot_show_one(problem):
    report = fitted(problem, 300).report()
    assert report.verdict == "cannot tell"
    assert report.gain.low <= 0 <= report.gain.high
    assert f"cannot tell: {report.reason}" in " ".join(str(report).split())


@pytest.mark.parametrize("amount", [1, 0.5], ids=["choices", "amounts"])
def test_a_policy_that_repeats_the_log_gains_nothing(amount):
    rng = np.random.default_rng(0)
    kind = rng.integers(2, size=200)
    columns = {"obs0_kind": kind, "act0_job": amount * kind, "term1_end": np.arange(200) % 2}
    run = sojourn.fit(oar(np.arange(200) // 2, range(200), rng.normal(size=200), **columns))
    report = run.report()
    assert (report.gain.mean, report.checks.departures) == (0, ())
    assert "does just what it did" in report.reason


def test_no_gain_is_claimed_for_a_policy_that_never_ends_without_a_discount():
    stops = np.random.default_rng(0).random(3000) < 0.4
    log = oar(stops.cumsum() - stops, range(3000), 1 - stops, act0_stop=stops, term1_end=stops)
    report = sojourn.fit(log, gamma=1).report()
    assert "for ever" in report.reason
    assert report.gain.low <= 0


@pytest.mark.guard
def test_a_gain_over_the_log_is_no_claim_unless_the_departures_beat_the_usual_action():
    """Any policy gains by leaving out the blunders. The two sound jobs are worth the same."""
    rng = np.random.default_rng(0)
    job = rng.choice(3, 4000, p=[0.5, 0.3, 0.2])
    pay = rng.normal(size=4000) - 5 * (job == 2)
    log = oar(range(4000), [0] * 4000, pay, act0_job=job, term1_end=True)
    runs = [sojourn.fit(log, seed=seed) for seed in range(12)]
    assert all(run.report().gain.low > 0 for run in runs)
    assert {run.recommend(pd.DataFrame(index=[0]))["job"].item() for run in runs} == {0}
    assert any("beats the log's usual action" in run.report().reason for run in runs)


@pytest.mark.guard
def test_intervals_cover_the_truth_and_no_claim_is_false():
    hits = []
    for name, problem in PROBLEMS.items():
        for seed, episodes in enumerate([200, 1000, 2000]):
            run = fitted(problem, episodes, seed)
            hits.append(covered(problem, run))
            if run.report().verdict == "better":
                assert problem.value_of(run) > problem.logged_value, name
    assert np.mean(hits) >= 0.9
