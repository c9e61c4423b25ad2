"""Event logs without preparation, against small cases worked by hand. gamma is 0.5."""

import math
import shlex
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from gymnasium import spaces

import sojourn
from sojourn import SojournError
from tests.support.event_logs import CASES, CHOICES
from tests.support.tables import observed, read, table


def test_empty_rewards_are_zero_with_one_note_and_costs_are_subtracted():
    log, notes = read(CASES, cost="fee", all_ended=True)
    assert log.rows.reward.tolist() == [0, -2, 8, -1, 32, 0, 16]
    assert notes == "empty cells count as 0: 4 in 'pay', 5 in 'fee'"
    assert log.origin.reward == "pay - fee"


def test_under_all_ended_the_last_row_takes_no_time_unless_its_end_is_stated():
    rows = read(CASES, all_ended=True)[0].rows
    assert rows.duration.tolist() == [1, 2, 1, 2, 0, 2, 0]
    assert np.flatnonzero(rows.terminated).tolist() == [4, 6]
    ends = CASES.assign(until=[None] * 5 + [9, 7])  # suing outlasts the last payment
    assert read(ends, all_ended=True, end="until")[0].rows.duration[[4, 6]].tolist() == [3, 0]
    with pytest.raises(SojournError, match="row 8: 'until' must not be before the date"):
        read(CASES.assign(until=[None] * 6 + [5]), end="until")


def test_an_end_in_two_columns_on_a_clock_of_dates():
    frame = table(when=["2025-01-01 22:00"], day=["2025-01-02"], at=["01:30"])
    assert read(frame, "1h", end=["day", "at"])[0].rows.duration.tolist() == [3.5]


def test_a_value_that_ends_an_episode():
    log, notes = read(CASES.iloc[:-1].fillna({"pay": 0}), terminated="what=Payment")
    assert log.rows.terminated.tolist() == [0, 0, 0, 0, 0, 1]
    assert "1 episodes go on after --terminated" in notes
    status = CASES.assign(status=np.where(CASES.who == "a", "won", "open"))
    rows = read(status, terminated="status=won")[0].rows
    assert (np.flatnonzero(rows.terminated).tolist(), rows.truncated[-1]) == ([4], True)
    assert read(status, terminated="status=won,open")[0].rows.terminated.sum() == 2


@pytest.mark.parametrize("shuffled", [False, True])
@pytest.mark.parametrize(
    ("timing", "discounted"),
    [("start", [0, -2 + 8 / 4, -1 + 32 / 4, 16 / 4]), ("end", [0, -2 / 4 + 1, -1 / 4 + 8, 4])],
)
def test_other_events_pass_time_and_pay_into_the_decision_before(timing, discounted, shuffled):
    cases = CASES.sample(frac=1, random_state=0) if shuffled else CASES
    log, _ = read(cases, gamma=0.5, reward_timing=timing, **CHOICES)
    assert log.action.columns == {"what": ["open", "remind", "sue"]}
    assert log.rows.duration.tolist() == [1, 3, 2, 2]
    assert log.rows.reward.tolist() == [0, 6, 31, 16]
    assert log.rows.discounted_reward.tolist() == pytest.approx(discounted)
    assert log.rows.terminated.tolist() == [0, 0, 1, 1]


def test_what_comes_before_any_choice_is_left_out_by_name():
    log, notes = read(CASES, **CHOICES | {"choices": ["remind", "sue"]})
    assert log.rows.reward.tolist() == [6, 31]
    assert "3 rows come before any choice, among them 1 whole episodes" in notes
    assert "rewards of 16; to keep them, add 'open' to --choices" in notes


def test_a_log_with_no_reward_column():
    options = {"reward": None, "time_cost": 2, "value": {"sue": -5}}
    log, _ = read(CASES, gamma=0.5, all_ended=True, **options)
    assert log.rows.reward.tolist() == [-2, -4, -2, -9, 0, -4, 0]
    assert log.rows.discounted_reward[3] == pytest.approx(-5 - 2 * 0.75 / math.log(2))
    assert read(CASES, **options)[0].rows.reward.sum() == -2 * (6 + 2) - 5  # though cut short


def test_the_cost_of_time_needs_its_unit_and_follows_it():
    dated = CASES.assign(when=pd.Timestamp("2025-01-01") + pd.to_timedelta(CASES.when, "D"))
    with pytest.raises(SojournError, match="--time-unit 1D"):
        read(dated, time_cost=1)
    log, _ = read(dated, "12h", reward=None, time_cost=1, choices="open", all_ended=True)
    assert (log.rows.reward.tolist(), log.rows.duration.tolist()) == ([-12, -4], [12, 4])


def test_empty_observations_are_marked_or_carried_forward():
    seen = observed(read(CASES, obs="owed,kind", **CHOICES)[0])
    assert (seen["owed missing"], seen["kind"]) == ([0, 1, 1, 1], ["car", "", "", ""])
    assert observed(read(CASES, obs="owed,kind", carry_forward=True, **CHOICES)[0]) == {
        "owed": [50, 50, 42, 50],
        "owed missing": [0, 0, 0, 1],  # nothing comes from another episode, or from later
        "kind": ["car", "car", "car", ""],
    }


def test_history():
    assert observed(read(CASES, history=True, **CHOICES)[0]) == {
        "previous what": ["", "open", "remind", ""],
        "time so far": [0, 1, 4, 0],
    }
    seen = observed(read(table(what=[0.5, 2.5, 1]), history=True)[0])
    assert (seen["previous what"][1:], seen["previous what missing"]) == ([0.5, 2.5], [1, 0, 0])


def test_whole_numbers_as_an_amount():
    frame = table(what=[10, 20, 50])
    assert isinstance(read(frame)[0].action.space, spaces.Discrete)
    assert read(frame, amount="what")[0].action.space == spaces.Box(10, 50, (1,), np.int64)


def test_a_choice_with_an_amount_that_other_events_lack():
    log, _ = read(
        CASES.assign(fee=[0.5, 0.5, 2, None, None, 1, None]),
        action="what,fee",
        choices="open,remind,sue",
    )
    assert log.rows.action["fee"].tolist() == [0.5, 2, 1, 0.5]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"choices": "opne"}, "did you mean 'open'"),
        ({"terminated": "what=payed"}, "--terminated value"),
        ({"terminated": "wath=payment"}, "did you mean 'what'"),
        ({"value": {"sue": math.nan}}, "finite number"),
        ({"value": ["sue"]}, "value must be such as"),
        ({"reward": None}, "--reward, --cost, --value or --time-cost"),
        ({"end": "when", "duration": "fee"}, "not both"),
        ({"cost": "pay"}, "not both"),
        ({"date": "when,fee"}, "must hold days"),
        ({"all_end": True}, "did you mean 'all_ended'"),
    ],
    ids=str,
)
def test_options_that_cannot_be_used(options, message):
    with pytest.raises(SojournError, match=message):
        read(CASES, **options)


def test_the_command_and_python_agree_and_a_half_life_may_name_its_unit(cli):
    dated = CASES.assign(when=pd.Timestamp("2025-01-01") + pd.to_timedelta(CASES.when, "D"))
    dated.to_csv("log.csv", index=False)
    command = "import log.csv --episode who --date when --action what --reward pay --cost fee "
    command += "--choices open,remind,sue --all-ended --value sue=-5 --time-cost 1 --half-life 2d "
    result = cli(*shlex.split(command + "--obs owed --carry-forward --history --out a.db"))
    assert "--time-cost is for each 1D" in result.err
    with pytest.warns(sojourn.SojournWarning, match="empty cells"):
        run = sojourn.Run.from_table(
            dated,
            "b.db",
            episode="who",
            date="when",
            action="what",
            reward="pay",
            obs=["owed"],
            value={"sue": -5},
            time_cost=1,
            carry_forward=True,
            history=True,
            time_unit="1D",
            half_life=2,
            **CHOICES,
        )
    pd.testing.assert_frame_equal(sojourn.Run("a.db").to_oar(), run.to_oar())
    assert sojourn.Run("a.db").gamma == run.gamma == pytest.approx(0.5**0.5)
    assert "must read EVENT=AMOUNT" in cli("import", "log.csv", "--value", "x", "--out", "c").error
    CASES.to_csv("log.csv")
    assert "must be a number" in cli(*shlex.split(command + "--out c.db")).error
    assert not Path("c.db").exists()
