"""Causes of both the action and the outcome: the calendar, a column left out, or a hidden one."""

import re
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import sojourn
from tests.support.logged_problems import LAYOUT, OFFER

pytestmark = pytest.mark.filterwarnings("ignore::sojourn.SojournWarning")

COUNT = 2000
ROLES = {"action": "visit", "reward": "paid"}


def debts(keen, effect=-2):
    """Staff visit the keen more often, and the keen pay 12 more."""
    rng = np.random.default_rng(1)
    visit = rng.random(COUNT) < np.where(keen, 0.8, 0.2)
    paid = 12 * keen + effect * visit + rng.normal(0, 4, COUNT)
    return pd.DataFrame({"visit": visit, "paid": paid, "size": rng.integers(5, size=COUNT)})


def coin():
    return np.random.default_rng(0).random(COUNT) < 0.5


@pytest.mark.parametrize("change", [(0.5, 0.5), (0.1, 0.7)], ids=["at once", "slowly"])
def test_a_rule_that_changed_as_takings_rose_is_judged_as_it_was_lately(change):
    problem = replace(LAYOUT, change=change)
    run = sojourn.fit(problem.log(8000, 0), **problem.fit_options())
    report = run.report()
    assert problem.value_of(run, latest=True) == pytest.approx(problem.best_value)
    assert report.gain.low < problem.best_value - problem.logged_value < report.gain.high
    assert float(report.checks.since) == pytest.approx(365 * change[1], abs=30)
    assert f"from {report.checks.since}" in str(report)


def test_one_long_episode_keeps_its_calendar_in_a_run():
    days = pd.date_range("2020-01-01", periods=COUNT)
    log = debts(np.arange(COUNT) >= COUNT / 2).assign(day=days, shop="a")
    imported = sojourn.Run.from_table(log, "log.db", episode="shop", date="day", **ROLES)
    run = sojourn.fit(imported, time_unit="1h", half_life=24)
    assert abs(pd.Timestamp(run.report().checks.since) - days[COUNT // 2]) < pd.Timedelta("60D")
    assert not run.recommend(log[:1], latest=True)["visit"].item()


def test_a_steady_log_is_used_whole():
    problem = replace(LAYOUT, earlier=None)
    assert sojourn.fit(problem.log(2000, 0), **problem.fit_options()).report().checks.since == ""


def test_a_cycle_of_the_calendar_is_named():
    days = pd.date_range("2020-01-01", periods=COUNT)
    weekly = sojourn.fit(debts(days.day_of_week > 3).assign(day=days), date="day", **ROLES)
    assert "'weekday of day' predicts both" in weekly.report().reason
    hours = np.arange(COUNT)
    spells = sojourn.fit(debts(hours // 30 % 2).assign(hour=hours), date="hour", **ROLES)
    assert "from one period to the next" in spells.report().reason


@pytest.mark.parametrize(
    "spell",
    [
        lambda keen: np.where(keen, "keen", "not"),
        lambda keen: [f"{x:.2f} €" for x in 3 * keen + np.sin(np.arange(COUNT)) + 1],
        lambda keen: np.where(keen, 1, np.nan),
        lambda keen: [f"staff {n}" for n in 20 * keen + np.arange(COUNT) % 20],
    ],
    ids=["labels", "amounts", "gaps", "many labels"],
)
def test_a_column_that_was_left_out_is_named_and_stops_the_claim(spell):
    log = debts(coin()).assign(mood=spell(coin()), id=[f"D{n}" for n in range(COUNT)])
    report = sojourn.fit(sojourn.Run.from_table(log, "log.db", **ROLES)).report()
    assert report.reason.startswith("'mood' predicts both")
    assert report.gain.low < 0
    observed = sojourn.fit(log, obs="mood", **ROLES)
    assert observed.report().verdict == "better"
    assert set(observed.recommend(log)["visit"]) == {False}
    assert sojourn.fit(log, ignore="mood", **ROLES).report().verdict == "better"


def test_harmless_columns_are_not():
    log = debts(coin()).assign(keen=coin())
    log = log.assign(code=3 * log.visit, copy=np.where(log.keen, "yes", "no"), noise=coin()[::-1])
    log["paid"] = log["paid again"] = log["paid"] + 3 * log["size"]
    assert sojourn.fit(log, obs="keen", **ROLES).report().verdict == "better"


def test_many_weak_observed_causes_are_allowed_for():
    run = sojourn.fit(OFFER.log(3000, 0), **OFFER.fit_options())
    gain, truth = run.report().gain, OFFER.value_of(run, latest=True) - OFFER.logged_value
    assert gain.low < truth < gain.high < truth + 0.5


def test_beside_better_it_says_how_strong_a_hidden_cause_would_have_to_be(cli):
    """For a coin's choice that is Cinelli and Hazlett's robustness value, from a t statistic."""
    log = debts(np.zeros(COUNT), effect=3).assign(visit=coin())
    log["paid"] = 3 * log.visit + np.random.default_rng(2).normal(0, 4, COUNT)
    log.to_csv("log.csv", index=False)
    printed = cli("fit", "log.csv", "--action", "visit", "--reward", "paid", "--out", "a.db").out
    stated = re.search(r"hidden cause.*explain (\d+)%", " ".join(printed.split()))[1]
    f = sojourn.Run("a.db").report().gain.mean / 4
    assert int(stated) == pytest.approx(50 * (np.sqrt(f**4 + 4 * f**2) - f**2), abs=1.5)
    assert "hidden cause" in cli("show", "a.db").out
