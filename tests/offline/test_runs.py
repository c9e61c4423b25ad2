"""From a run to a frame or a table, and back."""

import csv

import numpy as np
import pandas as pd
import pytest
from gymnasium import spaces

import sojourn
from sojourn import Run, Transitions
from sojourn.core.nested import leaves
from sojourn.oar import OARSchema
from sojourn.store.header import Header
from sojourn.store.writer import whole_or_nothing
from tests.support.oar_frames import oar

SPACES = {
    "flat": (spaces.Box(0, 1, (3,), np.float32), spaces.Discrete(3, start=1)),
    "nested": (
        spaces.Dict(z=spaces.Box(0, 9, (2, 2), np.uint8), a=spaces.Tuple([spaces.Discrete(4)])),
        spaces.Dict(push=spaces.Box(-1, 1, (2,)), gear=spaces.MultiDiscrete([1, 2])),
    ),
}


def stacked(values):
    if isinstance(values[0], dict):
        return {key: stacked([value[key] for value in values]) for key in values[0]}
    if isinstance(values[0], tuple):
        return tuple(map(stacked, zip(*values, strict=True)))
    return np.array(values)


def recorded(kind, tmp_path):
    obs, action = SPACES[kind]
    obs.seed(0), action.seed(0)
    rng = np.random.default_rng(0)
    duration, reward = np.array([0.1, 0, 1e-9, 0.7, 1e4, 0.3, 2.5]), rng.normal(size=7)
    rows = Transitions(
        obs=stacked([obs.sample() for _ in range(7)]),
        next_obs=stacked([obs.sample() for _ in range(7)]),
        action=stacked([action.sample() for _ in range(7)]),
        reward=reward,
        discounted_reward=reward * 0.5**duration,
        duration=duration,
        terminated=np.arange(7) == 3,
        truncated=np.arange(7) == 6,
        mask=rng.random((7, 3)) < 0.7,
        next_mask=rng.random((7, 3)) < 0.7,
    )
    with whole_or_nothing(tmp_path / "run.db", Header.new(obs, action, env="X", gamma=0.5)) as run:
        run.add(rows)
    return sojourn.open_run("run.db"), rows


def assert_same_rows(found, expected, names=("obs", "next_obs", "action")):
    for name in (*names, "reward", "duration", "terminated", "truncated", "mask", "next_mask"):
        pairs = zip(leaves(getattr(found, name)), leaves(getattr(expected, name)), strict=True)
        for left, right in pairs:
            np.testing.assert_array_equal(left.astype(right.dtype), right, name)
    np.testing.assert_allclose(found.discounted_reward, expected.discounted_reward, atol=1e-14)


@pytest.mark.parametrize("kind", SPACES)
def test_a_run_comes_back_from_its_frame_and_from_parquet(kind, tmp_path, cli):
    run, rows = recorded(kind, tmp_path)
    frame = OARSchema.validate(run.to_oar())
    assert frame.index.get_level_values("episode").to_list() == [1, 1, 1, 1, 2, 2, 2]
    assert frame.index.get_level_values("date")[4:].to_list() == [0, 1e4, 1e4 + 0.3]
    assert cli("export", "run.db", "--to", "parquet").code == 0
    pd.testing.assert_frame_equal(pd.read_parquet("run.parquet"), frame)
    assert cli("import", "run.parquet", "--out", "b.db").code == 0
    for back in (Run.from_oar(frame, "a.db"), sojourn.open_run("b.db")):
        assert_same_rows(back.transitions(), rows)
        assert (back.env, back.gamma) == ("X", 0.5)
        assert (back.observation_space, back.action_space) == SPACES[kind]


def test_a_run_comes_back_from_csv(tmp_path, cli):
    _, rows = recorded("flat", tmp_path)
    assert cli("export", "run.db", "--to", "csv").code == 0
    assert cli("import", "run.csv", "--gamma", 0.5, "--out", "back.db").code == 0
    back = sojourn.open_run("back.db").transitions()
    assert_same_rows(back, rows)


def test_rewards_paid_at_the_end_are_discounted_anew_under_another_gamma(tmp_path):
    run, rows = recorded("flat", tmp_path)
    back = Run.from_oar(run.to_oar(), "back.db", gamma=0.9).transitions()
    np.testing.assert_allclose(back.discounted_reward, rows.reward * 0.9**rows.duration, atol=1e-14)


def test_a_frame_without_obs1_goes_on_at_the_next_row():
    frame = oar(
        list("baab"), [9, 4, 1, 5], [1, 2, 3, 4], obs0_x=[10, 20, 30, 40], term1_end=[0, 1, 0, 0]
    )
    run = Run.from_oar(frame, "run.db")
    rows = run.transitions()
    assert rows.obs.ravel().tolist() == [30, 20, 40, 10]
    assert rows.next_obs[[0, 2], 0].tolist() == [20, 10]
    assert rows.duration.tolist() == [3, 3.5, 4, 0]  # b is open, and its last date is the log's
    assert (rows.terminated.tolist(), rows.truncated.tolist()) == ([0, 1, 0, 0], [0, 0, 0, 1])
    assert run.gamma ** (10.5 / 4) == pytest.approx(0.99)
    assert ("obs1", "x") not in run.to_oar()  # a final observation is never made up


@pytest.mark.parametrize(
    ("actions", "space"),
    [
        ([1, 2, 2], spaces.Discrete(3)),
        ([-1.0, 0.0, 1.0], spaces.Discrete(3, start=-1)),
        ([True, True, False], spaces.Discrete(2)),
        ([1001, 5, 5], spaces.Discrete(2)),
        (["b", "a", "c"], spaces.Discrete(3)),
        ([0.5, 2.0, 1.0], spaces.Box(0.5, 2, (1,), np.float64)),
        (list(range(100, 140)), spaces.Box(100, 139, (1,), np.int64)),
    ],
)
def test_what_an_action_column_becomes(actions, space):
    count = len(actions)
    run = Run.from_oar(oar([1] * count, range(count), [0] * count, act0_a=actions), "run.db")
    assert run.action_space == space
    assert run.to_oar()["act0", "a"].to_list() == actions


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"obs0_x": [1, np.nan]}, "episode 1, row 1 .*'x' must be a finite number"),
        ({"obs0_x": [1, 1e300]}, "row 1"),
        ({"act0_x": ["a", None]}, "row 1 .*must be one of 'a'"),
        ({"act0_x": [np.nan, np.nan]}, "row 0"),
        ({"obs0_x": pd.to_datetime(["2025", "2026"])}, "numbers or labels"),
        ({"obs0_x": [[1], [2]]}, "numbers or labels"),
    ],
)
def test_values_that_cannot_be_learned_from(columns, message, tmp_path):
    with pytest.raises(sojourn.SojournError, match=message):
        Run.from_oar(oar([1, 1], [0, 1], [0, 0], **columns), "run.db")
    assert not list(tmp_path.iterdir())


def test_exported_text_stays_text_in_a_spreadsheet_and_comes_back(cli):
    labels = ["=1+1", "+1", "-2", "@SUM(A1)", "x\r=1"]
    frame = oar(labels, [0] * 5, [-1.5] * 5, act0_job=labels).rename_axis(["=who", "date"])
    run = Run.from_oar(frame, "run.db")
    cli("export", "run.db", "--to", "csv")
    with open("run.csv", encoding="utf-8-sig", newline="") as file:  # noqa: PTH123
        cells = [cell for row in csv.reader(file) for cell in row]
    assert {cell for cell in cells if cell.startswith(("=", "+", "-", "@"))} == {"-1.5"}
    assert cli("import", "run.csv", "--out", "back.db").code == 0
    before, after = (r.to_oar()["act0", "job"].to_list() for r in (run, Run("back.db")))
    assert after == before


def test_an_export_overwrites_nothing(tmp_path, cli):
    recorded("flat", tmp_path)
    (tmp_path / "run.csv").write_text("mine")
    assert "already exists" in cli("export", "run.db", "--to", "csv").error
    assert "must end in .csv" in cli("export", "run.db", "--to", "csv", "--out", "x.parquet").error
    assert (tmp_path / "run.csv").read_text() == "mine"
