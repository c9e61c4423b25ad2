"""Percentiles, counts, sums and groups of a KPI."""

import math
import random
import tracemalloc
from collections import defaultdict
from functools import partial

import numpy as np
import pytest

import sojourn
from sojourn import SojournError
from sojourn.scenarios.results import PairedResults
from tests.support.envs import Scripted


def mm1(agents, seed, customers=2000, load=0.7, waits=None):
    """Lindley's recursion, from a wait that is drawn from the stationary distribution."""
    rng = random.Random(seed)
    agents["nobody"].ask({"x": 0}, among=[0, 1], usual=0)
    wait = rng.expovariate(1 - load) * (rng.random() < load)
    for _ in range(customers):
        kind = "urgent" if rng.random() < 0.2 else "routine"
        agents.record("wait", wait, by={"class": kind})
        if waits is not None:
            waits[kind][seed].append(wait)
        wait = max(wait + rng.expovariate(1) - rng.expovariate(load), 0)


P90 = math.log(0.7 / 0.1) / 0.3


def test_each_statistic_is_that_of_the_records():
    class Waits(defaultdict):
        def __missing__(self, kind):
            return self.setdefault(kind, defaultdict(list))

    waits, model = Waits(), sojourn.Model(mm1)
    result = sojourn.compare(model, {"usual": "usual"}, scenarios=12, env_args={"customers": 500})
    for seed in sojourn.scenarios.jobs.scenario_seeds(0, range(12)):
        model.run(seed=seed, customers=500, waits=waits)
    urgent, routine = (np.concatenate(list(waits[k].values())) for k in ("urgent", "routine"))
    every = np.concatenate([urgent, routine])
    for column, truth, tolerance in [
        ("count:wait", 500, 0),
        ("sum:wait", every.sum() / 12, 1e-9),
        ("wait[class=urgent]", urgent.mean(), 1e-9),
        ("count:wait[class=urgent]", len(urgent) / 12, 1e-9),
        ("p90:wait", np.quantile(every, 0.9), 0.005),
        ("p99.5:wait", np.quantile(every, 0.995), 0.01),
        ("p50:wait[class=routine]", np.median(routine), 0.005),
        ("p10:wait", 0, 0),
    ]:
        assert result.mean("usual", column).mean == pytest.approx(truth, rel=tolerance), column


def test_the_90th_percentile_of_an_mm1_wait_is_theorys():
    result = sojourn.compare(mm1, {"usual": "usual"}, scenarios=200, measure="p90:wait")
    assert result.mean("usual").mean == pytest.approx(P90, rel=0.02)
    assert "90th percentile of wait" in result.verdict


@pytest.mark.guard
def test_the_interval_of_a_percentile_covers_95_times_in_100():
    options = {"scenarios": 300 * 30, "measure": "p90:wait", "env_args": {"customers": 1000}}
    every = sojourn.compare(mm1, {"usual": "usual"}, **options)
    studies = (every.outcomes["usual"][start : start + 30] for start in range(0, 300 * 30, 30))
    found = [PairedResults({"": each}, every.criterion).mean("") for each in studies]
    covered = np.mean([each.low <= P90 <= each.high for each in found])
    print(f"covered: {covered:.1%}")
    assert 0.92 <= covered <= 0.98


def abandoning(agents, seed, jobs=100):
    """A job comes each minute. Every other one is served a minute later, and the rest never."""
    now = 0
    agents.clock = lambda: now
    for job in range(jobs):
        if not job % 20:
            agents["nobody"].ask({"x": 0}, among=[0, 1], usual=0)
        timer = agents.timer("wait", by={"served": job % 2})
        now += 1
        if job % 2:
            timer.stop()


@pytest.mark.parametrize("jobs", [1000, 30_000])
def test_timers_that_still_run_count_in_a_percentile(jobs):
    result = sojourn.compare(abandoning, {"usual": "usual"}, scenarios=2, env_args={"jobs": jobs})
    for column, truth in {
        "p90:wait": 0.8 * jobs,
        "p25:wait": 1,
        "count:wait": jobs,
        "wait[served=0]": jobs / 2 + 1,
        "wait[served=1]": 1,
    }.items():
        assert result.mean("usual", column).mean == pytest.approx(truth, rel=0.005), column


@pytest.mark.guard
def test_memory_is_flat_in_a_scenarios_length():
    def peak(jobs):
        tracemalloc.start()
        sojourn.Model(abandoning).run(jobs=jobs)
        try:
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    assert peak(80_000) < 1.2 * peak(20_000)


def test_a_gymnasium_envs_reports_are_its_records():
    steps = [{"kpis": {"late": minutes}} for minutes in range(1, 100)]
    env = partial(Scripted, *steps, {"kpis": {"late": 100}, "truncated": True})
    result = sojourn.compare(env, {"a": "random"}, scenarios=2, measure="p90:late")
    assert result.mean("a").mean == pytest.approx(90.5, abs=0.5)
    assert result.mean("a", "sum:late").mean == 5050
    assert result.table["p90:late"].tolist() == pytest.approx([90.5] * 2, abs=0.5)


def levelled(agents, seed, by=None):
    agents.set_level("queue", 1)
    for number in range(1100):
        agents.record("wait", 1, by and {"id": number})
    agents["nobody"].ask({"x": 0}, among=[0, 1], usual=0)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"measure": "p90:queue"}, "needs a KPI that is recorded or timed, and queue is a level"),
        ({"measure": "p90:wiat"}, "did you mean 'wait'"),
        ({"measure": "p100:wait"}, "between 0 and 100"),
        ({"measure": "wait", "env_args": {"by": True}}, r"over 1,000 groups, such as 'wait\[id="),
    ],
)
def test_a_statistic_that_cannot_be_had_is_refused(options, message):
    with pytest.raises(SojournError, match=message):
        sojourn.compare(levelled, {"usual": "usual"}, scenarios=2, **options)
