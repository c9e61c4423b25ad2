"""Features by name, answers as the model's own values, and what is refused."""

import gc
import itertools
import random
import traceback
import tracemalloc
from contextlib import closing
from enum import Enum

import pytest

import sojourn
from sojourn import Model, SojournError, SojournWarning
from sojourn.sources.factory import EnvFactory

UNAIDED = {"algo": "ppo", "init": False, "against": False}


class Speed(Enum):
    SLOW, FAST = 1, 2


def test_a_rule_gets_the_features_and_the_allowed_answers_and_the_model_its_own_values():
    calls, answers, jobs = [], [], [object(), object()]

    def model(agents, seed):
        answers.append(agents["a"].ask({"kind": "van"}, among=Speed, allowed=[False, True]))
        answers.append(agents["b"].ask({"stock": 3}, between=(0, 9)))
        answers.append(agents["c"].pick(jobs, lambda job: {"size": 1}, context={"hour": 2}))
        answers.append(agents["c"].pick(["only"]))

    def rule(features, allowed):
        calls.append((features, allowed))
        return allowed[-1] if allowed else 1

    Model(model).run(rule)
    assert answers == [Speed.FAST, 9, jobs[1], "only"]
    assert calls == [
        ({"kind": "van"}, [Speed.FAST]),
        ({"stock": 3}, (0, 9)),
        ([{"size": 1, "hour": 2}] * 2, None),
    ]


def test_agents_whose_questions_differ_get_roles_and_the_rest_share_one():
    def model(agents, seed):
        for name in ("crane 1", "crane 2"):
            agents[name].ask({"load": seed % 3, "wet": seed % 2 == 0}, among=["up", "down"])
        agents["gate"].ask({"kind": ["van", "car"][seed % 2]}, between=(0.0, 1.0))
        agents.reward(1)

    run = sojourn.train(model, decisions=100, algo="ppo")
    assert run.policy(role="crane").names.features == ["load", "wet"]
    assert run.policy(role="gate").names.features == ["kind is car", "kind is van"]
    assert run.policy(role="crane")({"wet": True, "load": 1}, ["down"]) == "down"
    assert 0.2 <= run.policy(role="gate")({"kind": "van"}, (0.2, 0.3)) <= 0.3
    assert Model(model).run(run) == {"score": 1}


def sorting(agents, seed, kinds=("letter", "parcel"), has_usual=True):
    rng, usual = random.Random(seed), {"usual": "belt"} if has_usual else {}
    for _ in range(10):
        kind = rng.choice(kinds)
        way = agents["sorter"].ask({"kind": kind}, among=["belt", "chute"], **usual)
        agents.reward(way == ("chute" if kind == "letter" else "belt"))


def test_a_label_that_first_appears_later_is_never_misread():
    run = sojourn.train(sorting, decisions=6000, **UNAIDED)
    policy, model = run.policy(), Model(sorting)
    assert policy.batch([{"kind": "letter"}, {"kind": "parcel"}]) == ["chute", "belt"]
    with pytest.raises(SojournError, match="'kind' is 'crate', and not one of"):
        policy({"kind": "crate"})
    kinds = {"kinds": ("crate", "letter", "parcel")}  # the flags would all move by one
    with pytest.warns(SojournWarning, match="'crate'.* so usual answers"):
        assert model.run(run, **kinds) == {"score": 10}
    with pytest.warns(SojournWarning, match="'crate'.* so usual answers"):
        assert sojourn.compare(model, {"a": run}, scenarios=3, env_args=kinds).mean("a").mean == 10
    with pytest.raises(SojournError, match=r"'crate'.* give usual="):
        model.run(run, has_usual=False, **kinds)


def asks(*calls, clock=None):
    def model(agents, seed):
        if clock:
            agents.clock = iter(clock).__next__
        for features, keywords in calls:
            agents["a"].ask(features, **keywords)
        agents.reward(1)

    return model


TWO = {"among": [0, 1]}


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (asks(({}, TWO), ({}, TWO), clock=[0, 5, *[4] * 9]), "clock went from 5 to 4"),
        (asks(({}, TWO), clock=["noon"] * 9), "agents.clock must give a number"),
        (asks(({}, TWO | {"usual": 2})), r"agent 'a' at time 0: usual is 2, but only \[0, 1\]"),
        (asks(({}, TWO | {"usual": 1, "allowed": [0]})), r"usual is 1, but only \[0\]"),
        (asks(({}, {"between": (0, 5), "usual": 6})), r"usual is 6, but only \(0, 5\)"),
        (asks(({"x": 1, "y": 1}, TWO), ({"x": 1}, TWO)), "the feature 'y' has vanished"),
        (asks(({"x": 1}, TWO), ({"x": "one"}, TWO)), "'x' is 'one' now, but was a number"),
        (asks(({"x": float("nan")}, TWO)), "'x' must be a finite number"),
        (asks(({"x": [1, 2]}, TWO)), "'x' must be a number or a label"),
        (asks(([1], TWO)), "features must be a dict"),
        (asks(({}, {})), "either among"),
        (asks(({}, {"among": "ab"})), "among must be a list"),
        (asks(({}, {"among": [1, 1]})), "the same answer twice"),
        (asks(({}, TWO | {"allowed": []})), "leaves no answer"),
        (asks(({}, {"among": [False, True], "allowed": [False, True]})), "give a set of answers"),
        (asks(({}, {"between": (2, 1)})), "low and high"),
        (asks(({}, TWO), ({}, {"between": (0, 1)})), "two different questions"),
        (asks(), "never asked for a decision"),
    ],
)
def test_a_slip_is_named(model, message):
    with pytest.raises(SojournError, match=message):
        sojourn.train(model, decisions=50, **UNAIDED)


def endless(agents, seed):
    while True:
        agents.reward(agents["a"].ask({}, among=[0, 1], usual=1))


def test_a_model_that_never_ends_is_named_and_a_horizon_ends_it(monkeypatch):
    monkeypatch.setattr("sojourn.sources.model.replication.MAX_DECISIONS", 500)
    with pytest.raises(SojournError, match="has not ended after 500 decisions"):
        sojourn.compare(endless, {"a": "usual"})
    result = sojourn.compare(endless, {"a": "usual"}, scenarios=2, horizon=600)
    assert (result.mean("a").mean, result.mean("a", "reward_rate").mean) == (600, 1)


def test_a_model_without_a_reward_needs_a_measure_that_it_has():
    def model(agents, seed):
        return {"wait": agents["a"].ask({}, among=[0, 1])}

    with pytest.raises(SojournError, match="name one of wait with --measure"):
        sojourn.train(model)
    with pytest.raises(SojournError, match="unknown measure 'wiat'"):
        sojourn.train(model, measure="wiat")


def test_an_exception_keeps_its_own_traceback_and_the_run_is_saved():
    calls = itertools.count()

    def deep_inside():
        raise KeyError("mine")

    def model(agents, seed):
        for _ in range(50):
            agents.reward(agents["a"].ask({}, among=[0, 1]))
        if next(calls) > 150:
            deep_inside()

    with pytest.raises(KeyError, match="mine") as caught:
        sojourn.train(model, out="run.db", **UNAIDED)
    assert [frame.name for frame in traceback.extract_tb(caught.tb)[-2:]] == [
        "model",
        "deep_inside",
    ]
    run = sojourn.open_run("run.db")
    assert len(run.episodes()) > 10
    assert run.policy()({}) in (0, 1)


@pytest.mark.parametrize("count", [1000, pytest.param(100_000, marks=pytest.mark.slow)])
@pytest.mark.guard
def test_an_abandoned_replication_runs_its_finally_blocks_and_leaves_nothing_behind(count):
    open_now = [0]

    def model(agents, seed):
        open_now[0] += 1
        try:
            ballast = bytearray(10_000)
            for _ in range(100):
                try:
                    agents.reward(agents["a"].ask({"size": len(ballast)}, among=[0, 1]))
                except Exception:
                    pytest.fail("a model's own handler must not catch its abandonment")
        finally:
            open_now[0] -= 1

    def held_after(replications):
        for seed in range(replications):
            source.reset(seed)
        gc.collect()
        return tracemalloc.get_traced_memory()[0]

    with closing(EnvFactory(model).open(1)) as source:
        tracemalloc.start()
        try:
            before, after = held_after(100), held_after(count)
        finally:
            tracemalloc.stop()
        assert open_now == [1]
    assert (open_now, after - before < 100_000) == ([0], True)
