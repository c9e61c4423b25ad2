"""`recommend` derives from a raw event log what reading that log derived."""

import io
import shlex

import numpy as np
import pandas as pd
import pytest

import sojourn
from sojourn.core.nested import take
from sojourn.offline.logs.frames import flattened
from sojourn.offline.questions import read_questions
from sojourn.offline.tables.files import Sheet, numbered
from sojourn.offline.tables.reading import Reading
from sojourn.offline.tables.table import Table
from sojourn.policy.tree import side_by_side
from tests.support.event_logs import CASES, CHOICES
from tests.support.tables import ROLES

pytestmark = pytest.mark.filterwarnings("ignore::sojourn.SojournWarning")


def questions(run, frame):
    return read_questions(run.reader.header(), Table(Sheet(numbered(frame)), Reading()))


@pytest.mark.parametrize("history", [False, True])
@pytest.mark.parametrize("carry_forward", [False, True])
@pytest.mark.parametrize("shuffled", [False, True])
def test_the_same_observations_as_the_run_holds(history, carry_forward, shuffled):
    options = {"obs": "owed,kind", "history": history, "carry_forward": carry_forward}
    run = sojourn.Run.from_table(CASES, "run.db", **ROLES, **CHOICES, **options)
    raw = CASES.sample(frac=1, random_state=0) if shuffled else CASES
    decisions = CASES[CASES.what != "payment"].sort_values(["who", "when"]).index
    derived = take(questions(run, raw).obs, raw.index.get_indexer(decisions))
    exported = questions(run, flattened(run.to_oar())).obs
    for found in (derived, exported):
        assert side_by_side(found).tolist() == side_by_side(run.transitions().obs).tolist()


def test_an_amount_as_the_previous_action():
    log = pd.DataFrame({"who": [1, 1, 1, 2], "when": [0, 1, 3, 0], "what": [0.5, 2.5, 1, 4]})
    run = sojourn.Run.from_table(log.assign(pay=1), "run.db", **ROLES, history=True)
    assert questions(run, log).obs.tolist() == run.transitions().obs.tolist()


def test_a_row_without_a_date_spoils_no_other():
    run = sojourn.Run.from_table(CASES, "run.db", **ROLES, **CHOICES, obs="owed", history=True)
    found = questions(run, CASES.assign(when=[0, 0, 1, None, 2, 4, 4]).iloc[:6])
    assert ["'when' must be a date" in fault for fault in found.faults] == [0, 0, 0, 1, 0, 0]
    assert found.obs["time so far"][[2, 5]].tolist() == [1, 4]
    with pytest.raises(sojourn.SojournError, match="needs the columns 'who', 'what'"):
        questions(run, CASES[["owed", "when"]])


def fines(cases=600):
    """A reminder collects a small fine, and a lawsuit a large one, once a letter has gone out."""
    rng, rows = np.random.default_rng(0), []
    for case in range(cases):
        amount, step = rng.choice([30, 300]), rng.choice(["Remind", "Sue"])
        start = pd.Timestamp("2025-01-13") + pd.Timedelta(days=case)
        events = [("Letter", amount, 1, None), (step, None, 5 if step == "Remind" else 40, None)]
        events += [("Payment", None, None, amount)] * int(step == "Sue" or amount == 30)
        rows += [
            (f"F{case}", f"{start + pd.Timedelta(weeks=week):%d/%m/%Y}", *event)
            for week, event in enumerate(events)
        ]
    usual = ["case:concept:name", "time:timestamp", "concept:name"]
    return pd.DataFrame(rows, columns=[*usual, "amount", "expense", "paid"])


def test_from_an_untouched_event_log_to_advice_for_open_cases_in_two_commands(cli):
    log = fines()
    log.to_csv("fines.csv.gz", index=False)
    command = (
        "fit fines.csv.gz --reward paid --cost expense --obs amount --choices Letter,Remind,Sue"
    )
    command += " --carry-forward --history --all-ended --half-life 365D --day-first --out fit.db"
    assert "better than the log" in cli(*shlex.split(command)).out
    total = sojourn.Run("fit.db").transitions().reward.sum()
    assert total == log["paid"].sum() - log["expense"].sum()

    rows = [("A", "03/02/2026", "Letter", 30), ("B", "03/02/2026", "Letter", 300)]
    rows += [("A", "10/02/2026", None, None), ("B", "10/02/2026", None, None)]
    pd.DataFrame(rows, columns=log.columns[:4]).to_csv("open.csv", index=False)
    advice = pd.read_csv(io.StringIO(cli("recommend", "fit.db", "open.csv").out))
    assert advice["recommended concept:name"].to_list() == ["Letter", "Letter", "Remind", "Sue"]
    assert advice["expected gain"].to_list()[2:] == pytest.approx([17.5, 130], rel=0.25)
