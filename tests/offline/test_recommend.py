import io
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import sojourn
from tests.support.oar_frames import oar

REMARKS = ["expected gain", "log support", "advice note"]


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """Old machines want "=fix" and new ones "run", whatever their wear."""
    rng = np.random.default_rng(0)
    model, job = rng.choice(["007", "NA"], 800), rng.choice(["=fix", "run"], 800)
    columns = {"obs0_model": model, "obs0_wear": rng.uniform(0, 9, 800), "act0_job": job}
    log = oar(range(800), [0] * 800, (model == "007") == (job == "=fix"), term1_end=True, **columns)
    return sojourn.fit(log, out=tmp_path_factory.mktemp("fit") / "run.db")


def advice(cli, run, table):
    Path("today.csv").write_text(table)
    result = cli("recommend", run.path, "today.csv")
    return pd.read_csv(io.StringIO(result.out), dtype=str, keep_default_na=False), result.err


def test_a_frame_gets_labels_under_its_own_index(run):
    table = pd.DataFrame({"Wear": [1, 2], "model": ["NA", "007"]}, index=["x", "y"])
    assert run.recommend(table)["job"].to_dict() == {"x": "run", "y": "=fix"}
    log = run.to_oar()
    assert (run.recommend(log)["job"] == "run").equals(log["obs0", "model"] == "NA")
    assert run.recommend(table.iloc[:0]).columns.to_list() == ["job", *REMARKS]


def test_the_table_keeps_its_cells_and_its_separator_and_holds_no_formula(run, cli):
    Path("today.csv").write_text(
        "Today\n\nNote;MODEL;wear;cost\n@x;007;1,5;-2,5\n;;;\n-y;NA;2;+3\n"
    )
    assert cli("recommend", run.path, "today.csv", "--out", "out.csv").code == 0
    expected = ["Note;MODEL;wear;cost;recommended job", "'@x;007;1,5;-2,5;'=fix", "'-y;NA;2;+3;run"]
    lines = Path("out.csv").read_text("utf-8-sig").splitlines()
    assert [line.rsplit(";", len(REMARKS))[0] for line in lines] == expected
    assert cli("recommend", run.path, "today.csv").out.splitlines() == lines
    assert "already exists" in cli("recommend", run.path, "today.csv", "--out", "out.csv").error
    assert "already has a column" in cli("recommend", run.path, "out.csv").error
    assert cli("recommend", run.path, "today.csv", "--out", "out.parquet").code == 0
    assert pd.read_parquet("out.parquet")["recommended job"].to_list() == ["=fix", "run"]


def test_printed_cells_cannot_steer_the_terminal(run, cli):
    Path("today.csv").write_text("model,wear,note\nNA,1,\x1b[2J\n")
    assert (
        cli("recommend", run.path, "today.csv", "--encoding", "utf-8")
        .out.splitlines()[1]
        .startswith(r"NA,1,\x1b[2J,run")
    )


def test_each_row_has_its_gain_and_its_support(run):
    """The log's coin earns 0.5, and the right job 1. Only the model matters, and not the wear."""
    found = run.recommend(pd.DataFrame({"wear": [1, 8], "model": ["NA", "007"]}))
    assert found["expected gain"].to_list() == pytest.approx([0.5, 0.5], abs=0.08)
    pairs = run.to_oar().value_counts([("obs0", "model"), ("act0", "job")])
    assert found["log support"].to_list() == [pairs["NA", "run"], pairs["007", "=fix"]]
    assert found["advice note"].to_list() == ["", ""]


def test_a_row_in_a_gap_of_the_log_or_beyond_it_has_no_support():
    rng = np.random.default_rng(0)
    size, job = rng.choice([0, 90], 600) + rng.uniform(0, 10, 600), rng.integers(2, size=600)
    pay = 1.0 * (job == (size > 50))
    run = sojourn.fit(oar(range(600), [0] * 600, pay, obs0_size=size, act0_job=job, term1_end=True))
    with pytest.warns(sojourn.SojournWarning, match="'size' is outside the log's range"):
        found = run.recommend(pd.DataFrame({"size": [5, 95, 50, 500]}))
    assert (found["log support"] > 100).to_list() == [True, True, False, False]
    assert found["log support"].to_list()[2:] == [0, 0]
    assert found["expected gain"].isna().to_list() == [False, False, True, True]
    assert "no decision like this" in found["advice note"][2]
    assert "outside the log's range" in found["advice note"][3]


def test_a_row_that_cannot_be_read_says_why_and_the_rest_are_answered(run, cli):
    found, said = advice(cli, run, "model,wear\nNA,1\n7,1\n007,\nNA,high\n,1\n007,2\n")
    assert found["recommended job"].to_list() == ["run", "", "", "", "", "'=fix"]
    assert found["advice note"].to_list() == [
        "",
        "no advice: 'model' must be one of '007', 'NA', but is '7'",
        "no advice: 'wear' must be a finite number, but is missing",
        "no advice: 'wear' must be a number, but is 'high'",
        "no advice: 'model' must be one of '007', 'NA', but is missing",
        "",
    ]
    assert (found[REMARKS[:2]][1:5] == "").all(axis=None)
    assert said.startswith("warning: 4 of 6 rows get no advice; row 3: 'model'")


def test_the_figures_are_withheld_where_the_mask_forbids_the_best_action(run):
    masks = {"action_mask[0]": [True, True, False], "action_mask[1]": [True, False, False]}
    with pytest.warns(sojourn.SojournWarning, match="row 2: the mask allows no action"):
        found = run.recommend(pd.DataFrame({"model": "NA", "wear": 1} | masks))
    assert found["job"].to_list()[:2] == ["run", "=fix"]
    assert found["expected gain"].isna().to_list() == [False, True, True]
    assert "mask forbids" in found["advice note"][1]


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ("model,wear\n7,1\n", "row 2: 'model' must be one of '007', 'NA', but is '7'"),
        ("model,wear\nNA,high\n", "row 2: 'wear' must be a number"),
        ("model,age\nNA,1\n", "needs the columns 'wear'"),
    ],
)
def test_a_table_with_no_row_that_fits(table, message, run, cli):
    Path("today.csv").write_text(table)
    assert message in cli("recommend", run.path, "today.csv").error


def test_a_trained_run_recommends_for_its_own_export_within_the_masks(cli):
    run = sojourn.train("sojourn/Workshop-v0", decisions=400, envs=2, out="run.db")
    cli("export", "run.db", "--to", "csv")
    table = pd.read_csv("run.csv")
    masks = np.eye(3, dtype=bool)[np.arange(len(table)) % 3]
    masks[::2] = True
    table[[f"obs0.action_mask[{i}]" for i in range(3)]] = masks
    table.to_csv("masked.csv", index=False)
    printed = pd.read_csv(io.StringIO(cli("recommend", "run.db", "masked.csv").out))
    expected = list(map(run.policy(), run.transitions().obs, masks))
    assert printed["recommended action"].to_list() == expected


def test_a_masked_run_asks_for_the_tables_mask():
    run = sojourn.train("sojourn/Workshop-v0", decisions=1024)
    frame = run.to_oar()
    with warnings.catch_warnings(action="error"):
        run.recommend(frame)
    unmasked = frame.loc[:, ["mask" not in key for _, key in frame.columns]]
    with pytest.warns(sojourn.SojournWarning, match="the table has no mask"):
        run.recommend(unmasked)


def test_whole_number_actions_stay_whole_beside_an_unanswered_row(cli):
    run = sojourn.train("CartPole-v1", decisions=64, envs=1)
    found, _ = advice(cli, run, "obs[0],obs[1],obs[2],obs[3]\n0,0,0,0\n0,0,0,\n")
    assert found.columns[4:].to_list() == ["recommended action", "advice note"]
    assert found["recommended action"].to_list() == [str(run.policy()(np.zeros(4))), ""]
