"""Cases that were still open when the log was exported."""

import numpy as np
import pandas as pd
import pytest

import sojourn
from sojourn import SojournError
from tests.support.oar_frames import oar
from tests.support.tables import read

pytestmark = pytest.mark.filterwarnings("ignore::sojourn.SojournWarning")

CASES = pd.DataFrame(
    [("a", 0, "fix", 0), ("a", 4, "close", 0), ("b", 1, "send", -3), ("c", 9, "fix", 0)],
    columns=["who", "when", "what", "pay"],
)
ENDS = {"terminated": "what=close", "time_cost": 1}
FIRST_DAY = pd.Timestamp("2025-01-01")


def tickets(count=1000, slow=200):
    """Over 180 days. In house takes 10, and a vendor 2 or, one time in five, `slow`."""
    rng = np.random.default_rng(0)
    route, day = rng.choice(["in house", "vendor"], count), np.arange(count) * 180 // count
    end = day + np.where(route == "vendor", rng.choice([2, slow], count, p=[0.8, 0.2]), 10)
    opened, closed = (FIRST_DAY + pd.to_timedelta(x, "D") for x in (day, end))
    columns = {"case": range(count), "opened": opened, "route": route}
    return pd.DataFrame(columns | {"closed": closed.where(end < 180)})


def as_events(cases, *, still_open=False):
    closing = cases.assign(opened=cases.closed, route="Closed")
    last = closing.fillna({"opened": cases.closed.max()}) if still_open else closing.dropna()
    return pd.concat(
        [cases, last.assign(route=np.where(last.closed.isna(), "Still open", "Closed"))]
    )


def fitted(log, **options):
    roles = {"episode": "case", "date": "opened", "action": "route", "time_unit": "1D"}
    if "end" not in options:
        roles |= {"choices": "in house,vendor", "terminated": "route=Closed", "ignore": "closed"}
    return sojourn.fit(log, **roles | {"time_cost": 1} | options)


def advice(run):
    return run.recommend(pd.DataFrame(index=[0]))["route"].item()


@pytest.mark.parametrize(
    ("log", "options"),
    [
        (as_events(tickets()), {}),
        (as_events(tickets(), still_open=True), {}),
        (tickets(), {"end": "closed"}),
        (tickets(), {"end": "closed", "all_ended": True}),
    ],
    ids=["events", "a row says so", "an empty end", "an empty end, though all are said to end"],
)
def test_a_route_whose_slow_cases_are_all_open_does_not_look_fast(log, options):
    run = fitted(log, gamma=1, **options)
    report = run.report()
    assert (report.verdict, advice(run)) == ("better", "in house")
    assert report.new.mean == pytest.approx(-10)
    assert report.logged.low < -(10 + 0.8 * 2 + 0.2 * 200) / 2 < report.logged.high
    assert "counted up to the export" in str(report)


def test_open_cases_hand_their_weight_to_those_that_took_longer():
    """Two thirds of the slow cases are open. Without them the vendor would take 11 days."""
    logged = fitted(as_events(tickets(6000, slow=120)), gamma=1).report().logged
    assert logged.mean == pytest.approx(-(10 + 0.8 * 2 + 0.2 * 120) / 2, rel=0.1)


def test_it_cannot_tell_where_what_lies_beyond_the_export_could_be_worth_more():
    log = as_events(tickets()).assign(fee=lambda rows: 500 * (rows.route == "Closed"))
    report = fitted(log, reward="fee", gamma=1).report()
    assert report.verdict == "cannot tell"
    assert "beyond the export" in report.reason
    assert "'vendor'" in report.reason


def test_a_log_without_ends_that_falls_silent_after_one_action_claims_nothing():
    rng, rows = np.random.default_rng(0), []
    for machine in range(300):
        day = 0
        while day < 100:
            route = rng.choice(["in house", "vendor"])
            rows.append((machine, day, route))
            day += 10 if route == "in house" else rng.choice([2, 200], p=[0.8, 0.2])
    log = pd.DataFrame(rows, columns=["case", "day", "route"]).assign(pay=1)
    roles = {"episode": "case", "date": "day", "action": "route", "reward": "pay", "half_life": 20}
    assert "far more often after 'vendor'" in sojourn.fit(log, **roles).report().reason


@pytest.mark.parametrize(
    ("options", "durations", "rewards"),
    [
        ({}, [8, 0], [-11, 0]),
        ({"exported": 20}, [19, 11], [-22, -11]),
        ({"cut_short": True}, [4, 4], [-3, 0]),
    ],
    ids=str,
)
def test_time_and_costs_count_up_to_the_export(options, durations, rewards):
    rows = read(CASES, **ENDS, **options)[0].rows
    assert rows.duration[rows.truncated].tolist() == durations
    assert rows.reward[rows.truncated].tolist() == rewards


def test_the_date_of_the_export_on_a_calendar(cli):
    CASES.assign(when=FIRST_DAY + pd.to_timedelta(CASES.when, "D")).to_csv("log.csv", index=False)
    command = "validate log.csv --episode who --date when --action what --terminated what=close"
    command += " --time-cost 1 --time-unit 1D"
    assert "2 still open at 2025-01-10" in " ".join(cli(*command.split()).out.split())
    assert "-34 in all" in cli(*command.split(), "--exported", "21 Jan 2025").out
    assert "before the log's last" in cli(*command.split(), "--exported", "2025-01-03").error
    assert "must be a date" in cli(*command.split(), "--exported", "soon").error
    with pytest.raises(SojournError, match="not both"):
        read(CASES, exported=20, cut_short=True)


def test_episodes_that_all_stop_at_one_number_of_rows_were_cut_short():
    who, when = list("aaabbbcc"), [0, 1, 2, 10, 11, 12, 50, 51]
    log = pd.DataFrame({"who": who, "when": when, "what": list("xxxxxxxy"), "pay": 1})
    assert read(log, terminated="what=y")[0].rows.duration[[2, 5]].tolist() == [1, 1]
    assert read(log[1:], terminated="what=y")[0].rows.duration[[1, 4]].tolist() == [49, 39]


@pytest.mark.parametrize("kind", ["csv", "parquet"])
def test_they_stay_open_in_a_run_and_in_its_export(kind, cli):
    run = fitted(as_events(tickets()), gamma=1, out="fit.db")
    assert sojourn.fit(run).report() == run.report()
    cli("export", "fit.db", "--to", kind)
    again = sojourn.fit(f"fit.{kind}", gamma=1).report()
    assert (again.logged, again.checks.open_episodes) == (
        run.report().logged,
        tickets().closed.isna().sum(),
    )


def test_in_an_oar_frame():
    frame = oar(list("aab"), [0, 4, 1], [0, 0, 0], term1_end=[False, True, False])
    assert sojourn.Run.from_oar(frame, "run.db").transitions().duration[2] == 3
