import io
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import sojourn
from tests.oar.frames import oar


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """Old machines want "=fix" and new ones "run", whatever their wear."""
    rng = np.random.default_rng(0)
    model, job = rng.choice(["007", "NA"], 800), rng.choice(["=fix", "run"], 800)
    columns = {"obs0_model": model, "obs0_wear": rng.uniform(0, 9, 800), "act0_job": job}
    log = oar(range(800), [0] * 800, (model == "007") == (job == "=fix"), term1_end=True, **columns)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("sojourn.learn.offline.policies.SWEEPS", 15)
        patch.setattr("sojourn.learn.offline.fitted_q._SWEEPS", 2)
        patch.setattr("sojourn.logs.fit_report._FEW_ROWS", 0)
        return sojourn.fit(log, out=tmp_path_factory.mktemp("fit") / "run.db")


def test_a_frame_gets_labels_under_its_own_index(run):
    table = pd.DataFrame({"Wear": [1, 2], "model": ["NA", "007"]}, index=["x", "y"])
    assert run.recommend(table)["job"].to_dict() == {"x": "run", "y": "=fix"}
    log = run.to_oar()
    assert (run.recommend(log)["job"] == "run").equals(log["obs0", "model"] == "NA")
    assert run.recommend(table.iloc[:0]).shape == (0, 1)


def test_the_table_keeps_its_cells_and_its_separator_and_holds_no_formula(run, cli):
    Path("today.csv").write_text(
        "Today\n\nNote;MODEL;wear;cost\n@x;007;1,5;-2,5\n;;;\n-y;NA;2;+3\n"
    )
    assert cli("recommend", run.path, "today.csv", "--out", "out.csv").code == 0
    expected = ["Note;MODEL;wear;cost;recommended job", "'@x;007;1,5;-2,5;'=fix", "'-y;NA;2;+3;run"]
    assert Path("out.csv").read_text("utf-8-sig").splitlines() == expected
    assert cli("recommend", run.path, "today.csv").out.splitlines() == expected
    assert "already exists" in cli("recommend", run.path, "today.csv", "--out", "out.csv").error
    assert "already has a column" in cli("recommend", run.path, "out.csv").error
    assert cli("recommend", run.path, "today.csv", "--out", "out.parquet").code == 0
    assert pd.read_parquet("out.parquet")["recommended job"].to_list() == ["=fix", "run"]


def test_printed_cells_cannot_steer_the_terminal(run, cli):
    Path("today.csv").write_text("model,wear,note\nNA,1,\x1b[2J\n")
    assert cli("recommend", run.path, "today.csv").out.splitlines()[1] == r"NA,1,\x1b[2J,run"


def test_rows_beyond_the_log_get_a_warning(run, cli):
    Path("today.csv").write_text("model,wear\nNA,1\nNA,90\n")
    assert "'wear' is outside the log's range" in cli("recommend", run.path, "today.csv").err


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ("model,wear\nNA,1\n7,1\n", "row 3: 'model' must be one of '007', 'NA', but is '7'"),
        ("model,wear\nNA,high\n", "row 2: 'wear' must be a number"),
        ("model,age\nNA,1\n", "needs the columns 'wear'"),
    ],
)
def test_a_table_that_does_not_fit(table, message, run, cli):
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
