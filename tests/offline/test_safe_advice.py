"""Unless the verdict is "better", a fitted run gives the log's usual action."""

import io
import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import sojourn
from sojourn.offline.recommend import UNPROVEN, USUAL
from tests.support.logged_problems import ENGINES, STAGES, VENDOR
from tests.support.oar_frames import oar

pytestmark = pytest.mark.filterwarnings("ignore::sojourn.SojournWarning")

FROZEN = Path(__file__).parents[1] / "store/formats/logs"


@pytest.fixture
def unproven():
    """The log mostly takes 0, and too few of its rows show that 1 is better."""
    job = 1 * (np.arange(120) % 4 == 0)
    return sojourn.fit(
        oar(range(120), [0] * 120, job, obs0_x=0.0, act0_job=job, term1_end=True), out="fit.db"
    )


def test_in_python(unproven):
    assert unproven.report().verdict == "cannot tell"
    policies = [unproven.policy(), unproven.policy("best"), unproven.policy("latest")]
    assert [policy([0.0]) for policy in policies] == [0, 0, 1]
    table = pd.DataFrame({"x": [0, 0]})
    usual, latest = unproven.recommend(table), unproven.recommend(table, latest=True)
    assert usual.drop(columns="expected gain").to_numpy().tolist() == [[0, 90, USUAL]] * 2
    assert usual["expected gain"].isna().all()
    assert latest[["job", "advice note"]].to_numpy().tolist() == [[1, UNPROVEN]] * 2


@pytest.mark.parametrize(("flags", "job", "note"), [([], 0, USUAL), (["--latest"], 1, UNPROVEN)])
def test_in_the_advice_file_and_in_onnx(flags, job, note, unproven, cli):
    Path("today.csv").write_text("x\n0\n")
    advice = pd.read_csv(io.StringIO(cli("recommend", "fit.db", "today.csv", *flags).out))
    assert advice[["recommended job", "advice note"]].to_numpy().tolist() == [[job, note]]
    runtime = pytest.importorskip("onnxruntime")
    assert cli("export", "fit.db", "--to", "onnx", *flags).code == 0
    inputs = {"obs": np.zeros((1, 1)), "mask": np.ones((1, 2), bool)}
    assert runtime.InferenceSession("fit.onnx").run(None, inputs)[0].item() == job


def test_a_fit_of_format_2_keeps_its_policy_for_those_who_ask():
    """Commit 9ec7bf2 wrote the run, and gave the answers. Its log mostly takes the best action."""
    run = sojourn.Run(shutil.copy(FROZEN / "2-fit.db", "run.db"))
    then, table = (
        json.loads((FROZEN / "2-fit.json").read_text()),
        pd.DataFrame({"stage": range(12)}),
    )
    assert run.report().to_data() == then["report"]
    assert run.recommend(table, latest=True)["action"].to_list() == then["recommended"]
    assert run.recommend(table)["action"].to_list() == STAGES.best_actions.tolist()
    assert then["recommended"] != STAGES.best_actions.tolist()


def test_a_fit_of_format_1_gets_the_usual_action_from_its_decisions():
    run = sojourn.Run(shutil.copy(FROZEN / "1-fit.db", "run.db"))
    log = run.to_oar()
    usual, latest = (run.recommend(log, latest=flag)["job"].to_numpy() for flag in (False, True))
    logged = log["act0", "job"].to_numpy()
    assert (usual == logged).mean() >= pd.Series(logged).value_counts(normalize=True).max()
    assert (usual == logged).mean() > (latest == logged).mean()


@pytest.mark.parametrize("seed", range(3))
def test_a_rule_that_is_already_the_best_is_kept(seed):
    run = sojourn.fit(STAGES.log(1000, seed), seed=seed, **STAGES.fit_options())
    assert STAGES.value_of(run) == pytest.approx(STAGES.best_value)


@pytest.mark.parametrize("seed", range(2, 6))
def test_engines_are_replaced_although_the_commonest_action_is_always_to_keep_them(seed):
    run = sojourn.fit(ENGINES.log(40, seed), seed=seed, **ENGINES.fit_options())
    assert ENGINES.usual_value < 5 * ENGINES.logged_value
    assert ENGINES.value_of(run) > 1.05 * ENGINES.logged_value
    assert run.policy()([200.0]) == 1


@pytest.mark.parametrize("episodes", [20, 60])
def test_where_only_costs_are_paid_no_figure_is_above_0(episodes):
    for problem in (VENDOR, ENGINES):
        run = sojourn.fit(problem.log(episodes, 0), **problem.fit_options())
        report = run.report()
        assert max(report.new.high, report.logged.high, run.policy("latest").value([0.0])) <= 0
        assert report.gain.high <= -report.logged.low


def test_a_label_that_the_log_has_not_had_lately_has_no_support():
    rng, day = np.random.default_rng(0), np.arange(2000)
    log = pd.DataFrame({"day": day, "kind": np.where(day < 50, "weld", "cut")})
    log["worker"] = rng.choice(["ann", "bo"], 2000, p=[0.7, 0.3])
    log["pay"] = (log.worker == "bo") + 5 * (day > 500) + rng.normal(size=2000) / 4
    run = sojourn.fit(log, date="day", obs="kind", action="worker", reward="pay")
    advice = run.recommend(pd.DataFrame({"kind": ["weld", "cut"]}))
    assert advice["worker"].to_list() == ["ann", "bo"]
    assert advice["log support"][0] == 0


@pytest.mark.parametrize("welder", ["ann", "bo", "cy"])
@pytest.mark.parametrize("as_flag", [False, True])
def test_a_rare_kind_of_job_borrows_no_support(welder, as_flag, cli):
    """Ann takes most jobs, and Bo does them best. One worker has done all three welding jobs."""
    rng = np.random.default_rng(0)
    kind = np.append(["weld"] * 3, rng.choice(["cut", "drill"], 1500))
    worker = np.append([welder] * 3, rng.choice(["ann", "bo", "cy"], 1500, p=[0.5, 0.3, 0.2]))
    log = pd.DataFrame({"kind": kind == "weld" if as_flag else kind, "size": rng.random(1503)})
    log = log.assign(worker=worker, pay=(worker == "bo") + log["size"] + rng.normal(size=1503) / 4)
    run = sojourn.fit(log, obs="kind,size", action="worker", reward="pay", out="fit.db")
    asked = log[:6].assign(size=[0.1, 0.5, 0.9] * 2)
    advice = run.recommend(asked)
    assert advice["worker"].to_list() == [welder] * 3 + ["bo"] * 3
    assert (advice["log support"] <= 3).to_list() == [True] * 3 + [False] * 3
    pytest.importorskip("onnxruntime")
    assert cli("export", "fit.db", "--to", "onnx").code == 0  # which checks that it acts alike
