"""Other cores join in by default, and change nothing but the time."""

import concurrent.futures
import os
import random
import subprocess
import sys
import threading
import warnings
from pathlib import Path

import joblib
import numpy as np
import psutil
import pytest

import sojourn
from examples.criss_cross import criss_cross, threshold_rule
from sojourn.scenarios import spare_cores
from sojourn.scenarios.spare_cores import SpareCores


@pytest.fixture
def helped(monkeypatch):
    """As if the work were long. It lists the kinds of request whose results came from helpers."""
    kinds, requests = [], {}
    call_in, submit, result_or = SpareCores.call_in, SpareCores.submit, SpareCores.result_or

    def call_in_and_wait(self, *arguments):
        call_in(self, *arguments)
        concurrent.futures.wait(self._trials)

    def submit_and_wait(self, *request):
        requests[future := submit(self, *request)] = request[0]
        concurrent.futures.wait([future])
        return future

    def noting(self, future, redo):
        kinds.append(requests[future])
        return result_or(self, future, lambda: (kinds.pop(), redo())[1])

    monkeypatch.setattr(spare_cores, "_WORTH_IT", -1)
    monkeypatch.setattr(joblib, "cpu_count", lambda: 2)
    monkeypatch.setattr(SpareCores, "call_in", call_in_and_wait)
    monkeypatch.setattr(SpareCores, "submit", submit_and_wait)
    monkeypatch.setattr(SpareCores, "result_or", noting)
    before = set(psutil.Process().children())
    yield kinds
    assert set(psutil.Process().children()) <= before


@pytest.mark.guard
def test_a_comparison_is_the_same(helped):
    options = {"policies": {"rule": threshold_rule, "chance": "random"}, "horizon": 50}
    alone = sojourn.compare(criss_cross, **options, workers=0)
    assert not helped
    assert sojourn.compare(criss_cross, **options).table.equals(alone.table)
    assert helped


def parcels(agents, seed):
    rng = random.Random(seed)
    for _ in range(20):
        weight = rng.uniform(0, 10)
        way = agents["desk"].ask({"weight": weight}, among=["bike", "van"], usual="bike")
        agents.record("cost", weight if way == "bike" else 6)


@pytest.mark.parametrize(
    ("env", "options"),
    [
        (criss_cross, {"horizon": 60, "against": False, "serve": True}),
        pytest.param(parcels, {"measure": "cost"}, marks=pytest.mark.slow),
    ],
)
@pytest.mark.guard
def test_a_portfolio_trains_side_by_side_to_the_same_run(helped, env, options):
    options = options | {"algo": "auto", "decisions": 60_000}
    alone, together = sojourn.train(env, **options, workers=0), sojourn.train(env, **options)
    assert set(helped) == {"play", "call_with_file"}
    for name in ("best", "latest", "ppo"):
        ours, theirs = (run.reader.checkpoint(name) for run in (alone, together))
        assert (ours.decisions, ours.tensors) == (theirs.decisions, theirs.tensors)
    np.testing.assert_equal(alone.transitions().reward, together.transitions().reward)
    assert alone.episodes()["score"].equals(together.episodes()["score"])


def through_a_file(agents, seed):
    Path("input.txt").write_text(str(seed))
    parcels(agents, int(Path("input.txt").read_text()))


def through_a_program(agents, seed):
    try:
        subprocess.run([sys.executable, "-SIc", ""], check=True)
    except Exception:
        seed = 0
    parcels(agents, seed)


def holding(lock):
    def model(agents, seed):
        with lock:
            parcels(agents, seed)

    return model


def keeping_notes(agents, seed, notes=[]):  # noqa: B006
    notes.append(seed)
    parcels(agents, seed)


def unlike_elsewhere(agents, seed):
    parcels(agents, os.getpid() + seed)


@pytest.mark.parametrize(
    ("model", "reason"),
    [
        (through_a_file, "writes files"),
        (through_a_program, "runs a program"),
        (holding(threading.Lock()), "cannot be sent"),
        (keeping_notes, "keeps something from one scenario to the next"),
        (unlike_elsewhere, "plays otherwise in another process"),
    ],
)
@pytest.mark.guard
def test_a_model_that_is_not_safe_elsewhere_stays_here_and_that_is_said(helped, model, reason):
    with warnings.catch_warnings(action="error", category=sojourn.SojournWarning):
        alone = sojourn.compare(model, {"usual": "usual"}, scenarios=8, workers=0)
    with pytest.warns(sojourn.SojournWarning, match=f"in one process.*{reason}") as told:
        result = sojourn.compare(model, {"usual": "usual"}, scenarios=8)
    assert (len(told), helped) == (1, [])
    assert result.table.equals(alone.table)


def test_a_models_own_error_in_a_helper_is_raised_as_it_would_be_here(helped):
    def rule(features, allowed):
        return "bike" if features["weight"] < 9.99 else {}["no such way"]

    errors = []
    for workers in (0, None):
        with pytest.raises(sojourn.SojournError, match="no such way") as caught:
            sojourn.compare(parcels, {"rule": rule}, scenarios=1000, workers=workers)
        errors.append((str(caught.value), type(caught.value.__cause__)))
    assert errors[0] == errors[1]
    assert helped


def test_a_helper_that_dies_loses_nothing(helped):
    def model(agents, seed, home=os.getpid()):  # noqa: B008
        if os.getpid() != home and seed % 7 == 3:
            os._exit(9)
        parcels(agents, seed)

    alone = sojourn.compare(model, {"usual": "usual"}, workers=0)
    with pytest.warns(sojourn.SojournWarning, match="died"):
        assert sojourn.compare(model, {"usual": "usual"}).table.equals(alone.table)


def test_helpers_are_wanted_only_once_two_forecasts_in_a_row_are_long():
    cores = SpareCores(bytes)
    assert [cores.wants_helpers(0, each) for each in (1000, 2, 30, 30)] == [
        False,
        False,
        False,
        True,
    ]
