"""Training within limits, after a warm-up and over a range of conditions."""

import json
import random
from pathlib import Path

import numpy as np
import pytest

import sojourn
from sojourn import SojournError
from tests.support.limited import PROBLEMS, offers, vary_gap


def share_taken(run):
    return np.mean([run.policy()({"worth": x}) for x in np.linspace(0, 1, 500)])


@pytest.mark.parametrize("algo", ["ppo", "nac", "linear"])
@pytest.mark.guard
def test_a_learner_goes_up_to_the_limit_and_finds_its_price(algo):
    goals = {"measure": "max:gain", "at_most": {"effort": 0.3}}
    run = sojourn.train(offers, algo=algo, decisions=80_000, **goals)
    assert 0.25 < share_taken(run) <= 0.3
    assert run.prices["effort"] == pytest.approx(0.7, rel=0.35)
    assert "Loosening the limit on effort by 0.01 would gain about" in run.verdict
    assert run.reader.totals().decisions <= 80_100
    assert sojourn.compare(run, {"it": run}, scenarios=5).criterion.limits[0].bound == 0.3


@pytest.mark.parametrize(
    ("goals", "share"),
    [
        ({"measure": "max:gain", "at_most": {"sum:effort": 6}}, 0.3),
        ({"measure": "effort", "at_most": {"p90:missed": 0.6}}, 0.3),
        ({"measure": "effort", "at_least": {"gain": 0.375}}, 0.5),
    ],
)
@pytest.mark.guard
def test_other_kinds_of_limit_are_priced_too(goals, share):
    run = sojourn.train(offers, algo="ppo", decisions=80_000, against=False, **goals)
    assert share_taken(run) == pytest.approx(share, abs=0.06)
    assert sojourn.compare(run, {"it": run}, scenarios=500).status("it") != "broken"


def offers_in_sum(agents, seed):
    rng, effort = random.Random(seed), 0
    for _ in range(100):
        takes = agents["owner"].ask({"worth": (worth := rng.random())}, among=[0, 1])
        agents.reward(worth * takes)
        effort += takes
    return {"effort": effort / 100}


@pytest.mark.guard
def test_a_figure_that_comes_only_at_the_end_is_shared_out_among_the_decisions():
    goals = {"at_most": {"effort": 0.3}, "against": False}
    assert (
        0.25
        < share_taken(sojourn.train(offers_in_sum, algo="ppo", decisions=80_000, **goals))
        <= 0.3
    )


@pytest.mark.guard
def test_a_limit_that_does_not_bind_costs_nothing():
    run = sojourn.train(
        offers, algo="ppo", decisions=40_000, measure="max:gain", at_most={"missed": 0.4}
    )
    assert share_taken(run) > 0.9
    assert "The limit on missed costs next to nothing" in run.verdict


def test_limits_that_cannot_be_met_together_are_said_to_be_so():
    limits = {"at_most": {"effort": 0.2}, "at_least": {"gain": 0.4}}
    with pytest.warns(sojourn.SojournWarning, match="cannot be met together"):
        run = sojourn.train(offers, algo="ppo", decisions=30_000, measure="missed", **limits)
    assert run.verdict.startswith("The limits cannot be met together")
    assert "The nearest is the learned policy, with effort 0." in run.verdict
    assert not run.prices


@pytest.mark.parametrize("name", ["fast-server", "admission", "two-queues"])
def test_a_misspelt_kpi_is_refused_before_training(name):
    problem = PROBLEMS[name]
    with pytest.raises(SojournError, match="unknown limit 'limted'; did you mean 'limited'"):
        sojourn.train(problem.env, **problem.goals | {"at_most": {"limted": 1}}, out="run.db")
    assert not Path("run.db").exists()


def test_a_resumed_run_keeps_its_limits_and_another_limit_renews_its_verdict():
    options = {"algo": "ppo", "out": "run.db", "measure": "max:gain"}
    sojourn.train(offers, decisions=5000, at_most={"effort": 0.3}, **options)
    assert "at most 0.3" in sojourn.train(offers, decisions=9000, resume=True, **options).verdict
    with pytest.warns(sojourn.SojournWarning, match="at_most was"):
        run = sojourn.train(offers, resume=True, at_most={"effort": 0.9}, **options)
    assert "at most 0.9" in run.verdict


def clinic(agents, seed, demand=1.0):
    """Two roles: one sets the pace for each case, and one says whom to see."""
    rng, now = random.Random(seed), 0.0
    agents.clock = lambda: now
    for _ in range(15):
        kind = agents["door"].ask({"x": rng.random()}, among=["a", "b"], usual="a")
        pace = agents["nurse"].ask({"is a": kind == "a"}, between=(1.0, 2.0), usual=1.0)
        agents.set_level("effort", pace)
        with agents.timer("stay", by={"kind": kind}):
            now += demand * rng.expovariate(pace)


@pytest.mark.parametrize(
    "options",
    [
        {"algo": "ppo", "decisions": 6000, "workers": 2, "warmup": 1},
        {"algo": "ppo", "decisions": 6000, "half_life": 5, "evaluate_every": 2000},
        {"algo": "search", "seconds": 2},
        {"algo": "auto", "decisions": 12_000, "report": "report.html", "units": {"stay": "h"}},
    ],
    ids=["workers", "discounted", "seconds", "report"],
)
@pytest.mark.guard
def test_limits_go_with_roles_groups_and_the_other_options(options):
    goals = {"measure": "p90:stay", "at_most": {"effort": 1.5, "stay[kind=a]": 2}}
    run = sojourn.train(clinic, vary={"demand": (0.9, 1.1)}, **goals, **options)
    assert "The limit of effort at most 1.5: kept by the learned policy" in run.verdict
    if "report" in options:
        assert "demand = 1.1" in Path("report.html").read_text()


def two_phases(agents, seed):
    """Nothing tells them apart. The first is longer, and pays for the other answer."""
    for step in range(30):
        agents[0].reward(float(agents[0].ask({"x": 0}, among=[0, 1]) == (step >= 20)))


@pytest.mark.parametrize("algo", ["ppo", "dqn", "search"])
@pytest.mark.parametrize(("warmup", "answer"), [(0, 0), (20, 1)])
def test_a_warm_up_is_not_learned_from(algo, warmup, answer):
    run = sojourn.train(two_phases, algo=algo, decisions=12_000, warmup=warmup, gamma=0.9)
    assert run.policy()({"x": 0}) == answer


@pytest.mark.guard
def test_a_sweep_over_a_limit_draws_the_trade_off(cli):
    Path("m.py").write_text(
        "from tests.support.limited import offers\n"
        "def all_of_them(features, allowed=None): return 1\n"
    )
    flags = "--measure", "max:gain", "--algo", "ppo", "--against", "m.py:all_of_them"
    command = "sweep", "m.py:offers", "--grid", "at-most.effort=0.3,70%", "--seeds", 1, *flags
    command += "--decisions", 30_000, "--out", "s"
    assert "at_most.effort=0.7" in cli(*command).out
    found = json.loads(cli(*command, "--json").out)
    efforts = [row["effort"]["mean"] for row in found["results"].values()]
    assert efforts == pytest.approx([0.27, 0.66, 1], abs=0.06)
    assert list(found["results"])[-1] == "all_of_them"
    assert Path(found["trade_off"]).read_bytes().startswith(b"\x89PNG")


@pytest.mark.slow
def test_the_fast_server_keeps_its_limit_at_the_least_cost():
    problem = PROBLEMS["fast-server"]
    run = sojourn.train(problem.env, decisions=1_000_000, **problem.goals)
    gap, figure = problem.judge(run.policy())
    assert problem.optimum == pytest.approx(1.50, abs=0.005)
    assert problem.keeps(figure)
    assert gap < 0.03


@pytest.mark.slow
def test_a_policy_for_a_range_of_demands_is_as_good_as_the_best_one_threshold():
    assert vary_gap(decisions=1_000_000, against=False) < 0.03
