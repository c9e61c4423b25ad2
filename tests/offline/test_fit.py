import json
import math
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import sojourn
from sojourn import SojournError, SojournWarning
from sojourn.core.flags import with_keywords
from sojourn.offline.logs.log import NO_ENDS
from tests.support.oar_frames import golf, oar
from tests.support.played_logs import golf_return, played
from tests.support.problems import WORKSHOP, random_problem

pytestmark = pytest.mark.filterwarnings("ignore::sojourn.SojournWarning")


def without_mask(policy):
    return lambda obs, mask: policy(obs)


def agrees(estimate, truth):
    """Within three standard errors. How often intervals cover is tested on many logs, elsewhere."""
    return abs(estimate.mean - truth) < 1.5 * (estimate.high - estimate.mean)


def moves_of(run):
    return lambda at: run.recommend(pd.DataFrame({"position": at}), latest=True)["move"].to_numpy()


@pytest.mark.slow
@pytest.mark.parametrize("plain", [False, True])
def test_the_workshop_from_a_random_policys_log(plain):
    run = sojourn.fit(played(WORKSHOP, 50_000, plain=plain), gamma=WORKSHOP.gamma)
    truth = WORKSHOP.value(WORKSHOP.actions_of(run.policy()))
    assert truth >= 0.95 * 45.023
    assert run.report().new.mean == pytest.approx(truth, rel=0.1)
    assert run.report().warnings == (NO_ENDS,) * plain


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(4))
def test_problems_of_any_scale_of_reward_and_time(seed):
    problem = random_problem(seed)
    run = sojourn.fit(played(problem, 10_000, seed), gamma=problem.gamma)
    assert problem.share_of_optimum(run.policy()) > 0.95
    truth = problem.value(problem.actions_of(run.policy()))
    assert run.report().new.mean == pytest.approx(truth, rel=0.15)


def test_a_short_workshop_log_on_a_clock_in_seconds(cli):
    problem = WORKSHOP.in_unit(3600)
    run = sojourn.fit(played(problem, 3000), half_life=3600 * math.log(2) / 0.05, out="fit.db")
    # The log never shows a job on a broken machine, so the policy needs no mask to avoid one.
    actions = problem.actions_of(without_mask(run.policy()))
    assert (actions[:2], actions[4]) == ((0, 0), 2)
    report = sojourn.open_run("fit.db").report()
    assert agrees(report.new, problem.value(actions))
    assert report.gain.low > 0

    options = "--env", "sojourn/Workshop-v0", "--gamma", WORKSHOP.gamma, "--json"
    measured = json.loads(cli("evaluate", "fit.db", *options).out)
    assert measured["discounted_return"]["mean"] == pytest.approx(problem.value(actions), rel=0.15)
    assert agrees(report.logged, measured["random"]["discounted_return"]["mean"])


def test_golf_beats_the_logged_moves_and_stays_among_them():
    log, rng = golf(200), np.random.default_rng(0)
    run = sojourn.fit(log, gamma=0.75)
    logged, new = golf_return(lambda at: rng.normal(size=len(at)) / 10), golf_return(moves_of(run))
    assert new > 0.7 * logged
    report = run.report()
    assert agrees(report.new, new)
    assert agrees(report.logged, logged)
    assert abs(moves_of(run)([-50.0, 50.0])).max() <= abs(log["act0", "move"]).max()


def test_an_action_of_a_label_and_an_amount():
    rng = np.random.default_rng(0)
    side, tool, force = rng.choice(["l", "r"], 3000), rng.choice(["x", "y"], 3000), rng.random(3000)
    pay = ((side == "l") == (tool == "x")) - abs(force - np.where(side == "l", 0.2, 0.8))
    columns = {"obs0_side": side, "act0_tool": tool, "act0_force": 1000 * force}
    run = sojourn.fit(oar(range(3000), [0] * 3000, pay, term1_end=[True] * 3000, **columns))
    chosen = run.recommend(pd.DataFrame({"side": ["l", "r"]}))
    assert chosen["tool"].to_list() == ["x", "y"]
    assert chosen["force"].to_list() == pytest.approx([200, 800], abs=120)


def test_a_lucky_rare_action_is_not_taken_up():
    rng = np.random.default_rng(0)
    action = np.where(np.arange(2000) < 6, "gamble", rng.choice(["good", "bad"], 2000))
    pay = rng.normal(size=2000) + (action == "good") + 3 * (action == "gamble")
    run = sojourn.fit(oar(range(2000), [0] * 2000, pay, act0_a=action, term1_end=[True] * 2000))
    assert run.recommend(pd.DataFrame(index=[0]))["a"].item() == "good"
    assert any("'gamble'" in warning for warning in run.report().warnings)


class TestAroundTheLearning:
    def test_a_seed_gives_one_result_from_a_frame_a_run_or_a_file(self):
        log = played(WORKSHOP, 300)
        log.to_parquet("log.parquet")
        run = sojourn.Run.from_oar(log, "log.db", gamma=0.9)
        reports = [sojourn.fit(x, gamma=0.9).report() for x in (log, run, "log.db", "log.parquet")]
        assert len(set(reports)) == 1
        assert sojourn.fit(run).report() == reports[0] != sojourn.fit(run, seed=1).report()

    def test_the_unit_of_time_changes_nothing(self):
        run = sojourn.Run.from_oar(golf(30), "log.db", time_unit="1s")
        expected = sojourn.fit(golf(30), half_life=2, time_unit="1min").report().new
        for log, unit, half_life in [(golf(30), "1s", 120), (run, "2min", 1)]:
            found = sojourn.fit(log, half_life=half_life, time_unit=unit).report().new
            assert found == pytest.approx(expected, rel=1e-3)

    def test_a_trained_run_keeps_its_env_and_masks(self, cli):
        trained = sojourn.train("sojourn/Workshop-v0", decisions=400, envs=2)
        run = sojourn.fit(trained, out="fit.db")
        assert (run.gamma, run.observation_space) == (trained.gamma, trained.observation_space)
        assert run.policy()(np.eye(5)[4], [False, True, False]) == 1
        assert cli("evaluate", "fit.db", "--episodes", 2).code == 0

    @pytest.mark.parametrize(
        ("log", "message"),
        [
            (golf(1), "only 1 episodes"),
            (golf(25), "rests on about"),
            (golf(25).drop(columns="obs0", level=0), "no observations"),
            (oar([1] * 40, range(40), [0] * 40, obs0_x=range(40)), "only one action was tried"),
            (oar([1] * 40, range(40), [0] * 40, act0_a=["x"] * 39 + ["y"]), "'a' = 'y'"),
        ],
    )
    def test_a_thin_log_gets_a_warning(self, log, message):
        with pytest.warns(SojournWarning) as caught:
            report = sojourn.fit(log).report()
        assert any(message in warning for warning in report.warnings)
        assert [str(each.message) for each in caught] == list(map(with_keywords, report.warnings))
        assert math.isfinite(report.new.mean)

    @pytest.mark.parametrize(
        ("log", "options", "message"),
        [
            (golf(1).iloc[:5], {}, "needs 8 decisions"),
            (oar(range(30), [0] * 30, [1] * 30, obs0_x=range(30)), {}, "term1 or --terminated"),
            (golf(3), {"gamma": 1}, "no value is finite"),
            (golf(3), {"gamma": 0.5, "half_life": 2}, "not both"),
            (golf(3).iloc[:0], {}, "no rows"),
            (golf(3).reset_index(), {}, "date"),
            ([1, 2], {}, "not a list"),
            ("absent.parquet", {}, "there is no file"),
        ],
    )
    def test_what_is_refused_leaves_no_file(self, log, options, message):
        with pytest.raises(SojournError, match=message):
            sojourn.fit(log, **options)
        assert not list(Path().iterdir())

    def test_a_run_is_never_overwritten(self):
        Path("fit.db").write_text("mine")
        with pytest.raises(SojournError, match="already exists"):
            sojourn.fit(golf(3), out="fit.db")
        assert Path("fit.db").read_text() == "mine"

    def test_the_command(self, cli):
        golf(30).to_parquet("golf.parquet")
        printed = cli("fit", "golf.parquet", "--gamma", 0.75, "--out", "a.db")
        data = json.loads(cli("fit", "golf.parquet", "--gamma", 0.75, "--json").out)
        report = sojourn.open_run("a.db").report()
        assert str(report) in printed.out
        assert "the unit is 1min" in printed.out
        assert "warning: the log is thin" in printed.err
        assert (data["new"], data["path"]) == (report.new._asdict(), "runs/golf-fit-1.db")

    def test_show_gives_the_estimate_and_the_labels(self, cli):
        log = oar(range(60), [0] * 60, [0, 1] * 30, act0_job=["idle", "work"] * 30, term1_end=True)
        log["obs0", "kind"] = ["new", "old", "old"] * 20
        report = sojourn.fit(log, out="fit.db").report()
        printed = " ".join(cli("show", "fit.db").out.split())
        for label, value in report.fields().items():
            assert f"{label} {value}" in printed
        assert "observations kind (new, old) actions job (idle, work)" in printed
        data = json.loads(cli("show", "fit.db", "--json").out)
        assert data["fit"]["gain"] == report.gain._asdict()
        assert data["columns"]["action"] == {"job": ["idle", "work"]}

    @pytest.mark.parametrize("progress", [True, None])
    def test_progress_is_shown_on_request_or_on_a_terminal(self, progress, capsys, monkeypatch):
        monkeypatch.setenv("FORCE_COLOR", "1")  # else rich draws nothing into a pipe
        monkeypatch.setenv("TERM", "xterm")
        sojourn.fit(golf(10), progress=progress)
        printed = capsys.readouterr()
        assert (printed.out, "learning a policy" in printed.err) == ("", bool(progress))

    def test_a_damaged_policy_is_named(self):
        actor = sojourn.fit(golf(30)).policy().actor
        weights = actor.weights()
        for name in ("column", "children", "situation", "prospects.column"):
            with pytest.raises(SojournError, match="damaged"):
                actor.load_weights(weights | {name: weights[name] + 10_000})
