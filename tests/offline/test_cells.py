"""Dates and numbers as people write them, and data that is probably a mistake."""

import datetime
from decimal import Decimal

import pandas as pd
import pytest

import sojourn
from sojourn import SojournError
from tests.support.oar_frames import golf, oar
from tests.support.tables import observed, read, table

FORMS = pytest.mark.parametrize("name", ["log.csv", "log.xlsx", "log.parquet", ""])


@FORMS
@pytest.mark.parametrize(
    ("dates", "options", "hours"),
    [
        ([20250131, 20250201], {}, 24),
        ([20250131.0, 20250201.0], {}, 24),
        ([202501312300, 202502010030], {}, 1.5),
        ([20250131230000, 20250201003000], {}, 1.5),
        ([202412, 202501], {}, 31 * 24),
        ([202452, 202501], {"date_format": "%G%V"}, 7 * 24),
        ([31012025, 1022025], {"date_format": "%d%m%Y"}, 24),
        ([45688.75, 45689.25], {"date_format": "excel"}, 12),
        ([45746, 45747], {"date_format": "excel", "timezone": "Europe/Paris"}, 23),
        ([1738281600, 1738287000], {"date_format": "unix"}, 1.5),
        ([1738281600000, 1738287000000], {"date_format": "unix-ms"}, 1.5),
        ([datetime.date(2025, 1, 31), datetime.date(2025, 2, 1)], {}, 24),
        ([datetime.time(9, 30), datetime.time(11)], {}, 1.5),
        (["11:30 AM", "12:15 PM"], {}, 0.75),
    ],
    ids=str,
)
def test_dates(dates, options, hours, name):
    assert read(table(when=dates), "1h", name=name, **options)[0].rows.duration[0] == hours


@pytest.mark.parametrize(
    ("dates", "message"),
    [
        ([31012025, 1022025], "look like dates.*--date-format %d%m%Y"),
        ([250131, 250201], "look like dates.*--date-format %y%m%d"),
        ([202452, 202501], "look like dates.*--date-format %G%V"),
        ([*range(20250101, 20250112), 99999999], "row 13: 'when' must be a date"),
        ([45688.75, 45689.25], "--date-format excel"),
        ([1738281600, 1738287000], "unix"),
        (["22:00", "23:30", "00:15", "01:00"], "row 5: 'when' crosses midnight.*--date DAY,when"),
    ],
    ids=str,
)
def test_dates_that_are_open_to_doubt(dates, message):
    with pytest.raises(SojournError, match=message):
        read(table(when=dates), "1h")


def test_a_clock_of_numbers_that_resemble_dates():
    assert "read as dates" in read(table(when=[202412, 202501]))[1]
    assert read(table(when=[202412, 202501]), date_format="number")[0].rows.duration[0] == 89


@FORMS
@pytest.mark.parametrize(
    "times", [["23:30", "0:15"], ["11:30 PM", "12:15 AM"], [47 / 48, 1 / 96]], ids=str
)
def test_a_day_and_a_time_in_two_columns(times, name):
    frame = table(when=pd.to_datetime(["2025-01-31", "2025-02-01"]), at=times)
    log, notes = read(frame, "1min", name=name, date="when,at")
    assert (log.rows.duration[0], notes) == (45, "")


@pytest.mark.parametrize("kind", ["timestamp[ns][pyarrow]", "date32[pyarrow]"])
def test_arrows_dates_in_a_table_and_in_an_oar_frame(kind):
    dates = pd.Series(pd.to_datetime(["2025-01-31", "2025-02-02"])).astype(kind)
    for name in ("log.parquet", ""):
        assert read(table(when=dates), "1D", name=name)[0].rows.duration[0] == 2
    run = sojourn.Run.from_oar(oar([1, 1], dates, [0, 0]), "run.db", time_unit="1D")
    assert run.transitions().duration[0] == 2


@FORMS
@pytest.mark.parametrize("span", ["0:45:00", "0:45", "45min", "PT45M", datetime.time(0, 45)])
def test_durations_with_their_own_unit(span, name):
    frame = table(when=["2025-01-01 08:00", "2025-01-01 09:00"], took=[None, span])
    assert read(frame, "1min", name=name, duration="took")[0].rows.duration.tolist() == [60, 45]


def test_a_bare_duration_beside_dates_asks_for_its_unit():
    frame = table(when=["2025-01-01 08:00", "2025-01-01 09:00"], took=[None, 45])
    with pytest.raises(SojournError, match=r"such as 45.*--time-unit"):
        read(frame, duration="took")
    assert read(frame, "1min", duration="took")[0].rows.duration.tolist() == [60, 45]
    options = {"episode": "who", "date": "when", "action": "what", "reward": "pay"}
    with pytest.raises(SojournError, match="--time-unit"):
        sojourn.Run.from_table(frame, "run.db", half_life="1D", duration="took", **options)
    log = golf(2)
    log["obs1", "duration"] = 45
    with pytest.raises(SojournError, match="--time-unit"):
        sojourn.Run.from_oar(log, "run.db")


def test_rows_of_equal_date_in_a_file_with_the_newest_first():
    frame = table(when=[3, 2, 2, 1], pay=[4, 3, 2, 1])
    assert "--newest-first" in read(frame)[1]
    for newest_first, rewards in [(True, [1, 2, 3, 4]), (False, [1, 3, 2, 4])]:
        log, notes = read(frame, newest_first=newest_first)
        assert (log.rows.reward.tolist(), notes) == (rewards, "")


@pytest.mark.parametrize(
    ("cells", "numbers"),
    [
        (["$1,250.50", "-$5", "$-5", "($40.00)", "$ -", "3"], [1250.5, -5, -5, -40, 0, 3]),
        (["(40.0)", "40.0-", "+2", "1e3"], [-40, -40, 2, 1000]),
        (["1.250,50 €", "-3,5 €", "€ 7"], [1250.5, -3.5, 7]),
        (["CHF 1'250.50", "CHF -3.25"], [1250.5, -3.25]),
        (["₹1,25,000.50", "₹7"], [125000.5, 7]),
        (["7.5%", "-2 %", "(1%)", "0"], [0.075, -0.02, -0.01, 0]),
    ],
    ids=str,
)
def test_money_and_percentages(cells, numbers):
    log, _ = read(table(pay=cells, x=cells[::-1]), obs="x")
    assert (log.rows.reward.tolist(), observed(log)["x"]) == (numbers, numbers[::-1])


@pytest.mark.parametrize("cells", [["$5", "€5"], ["5%", "5"]], ids=str)
def test_one_column_in_two_units(cells):
    with pytest.raises(SojournError, match=r"row 3: .* one unit"):
        read(table(pay=cells))


def test_labels_with_numbers_in_them_stay_labels():
    log, _ = read(table(what=["5%", "10%"], room=["Room 12", "A 7"]), obs="room")
    assert log.action.columns | log.obs.columns == {
        "what": ["10%", "5%"],
        "room": ["A 7", "Room 12"],
    }


@pytest.mark.parametrize("gap", ["NA", "n/a", "NULL", "#N/A", "-", ""])
def test_a_column_of_numbers_that_are_mostly_missing(gap):
    log, notes = read(table(x=[gap, "1.5", gap, gap, "4.5"]), obs="x")
    assert observed(log) == {"x": [3, 1.5, 3, 3, 4.5], "x missing": [1, 0, 1, 1, 0]}
    assert "marked as missing" in notes


@pytest.mark.parametrize("name", ["log.parquet", ""])
def test_a_column_of_lists_and_one_of_decimals(name):
    frame = table(x=[[1, 2.5], [3, 4.5]], pay=[Decimal("1.250"), Decimal("-2")])
    log, _ = read(frame, name=name, obs="x")
    assert observed(log) == {"x[0]": [1, 3], "x[1]": [2.5, 4.5]}
    assert log.rows.reward.tolist() == [1.25, -2]


DAYS = [f"2025-01-{day:02}" for day in range(1, 6)]


@pytest.mark.parametrize(
    ("frame", "options", "message"),
    [
        (table(when=[1, 2, 2, 3]), {}, "row 4 is a duplicate"),
        (table(when=["1900-01-01", *DAYS]), {}, "row 2: 1900-01-01 in 'when' looks like a place"),
        (table(when=[*DAYS, "1970-01-01"]), {}, "row 7: 1970-01-01"),
        (table(when=[*DAYS, "2205-01-06"]), {}, "row 7: 2205-01-06"),
        (table(when=DAYS, to=[*DAYS[1:], "2099-12-31"]), {"end": "to"}, "2099-12-31 in 'to'"),
        (table(when=["00:15", "23:30"]), {}, "if its episode crosses midnight"),
        (table(pay=[1, 2]), {"obs": "PAY"}, "'PAY' is the reward"),
        (table(pay=[1, 2, 5], fee=[-1, -2, -5]), {"obs": "fee"}, "'fee' is the reward"),
        (table(fee=[1, 2]), {"obs": "fee", "cost": "fee"}, "'fee' is the reward"),
        (table(what=["x", "y"]), {"obs": "what"}, "'what' is the action"),
        (table(**{"lifecycle:transition": ["start", "complete"]}), {}, "counts twice"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_suspect_data_is_named(frame, options, message):
    assert message in read(frame, **options)[1]


@pytest.mark.parametrize(
    "frame",
    [
        table(when=[1, 2, 2, 3], note=list("abcd")),
        table(when=["1969-12-01", "1970-01-01", "1970-02-01"]),
        table(when=["1995-01-01", "2005-01-01", "2025-01-01"]),
        table(when=["08:00", "12:00", "17:00"]),
        table(when=[3, 2, 1]),
    ],
)
def test_sound_data_is_not(frame):
    assert read(frame)[1] == ""


@pytest.mark.parametrize("command", ["validate", "import --out a.db", "insight", "fit"])
def test_a_table_without_ends_is_named_once(command, cli):
    table(when=range(40), x=range(40)).to_csv("log.csv")
    options = "--episode who --date when --action what --reward pay --obs x"
    assert cli(*f"{command} log.csv {options}".split()).err.count("--all-ended") == 1


ONE_OFF = {"episode": None, "date": None}


@FORMS
def test_one_decision_a_row_with_no_id_and_no_date(name):
    log, notes = read(pd.DataFrame({"what": list("xyx"), "pay": [1, 2, 1]}), name=name, **ONE_OFF)
    assert (log.rows.reward.tolist(), log.rows.terminated.all()) == ([1, 2, 1], True)
    assert notes == ""


def test_episodes_of_several_rows_need_a_date_and_a_date_alone_is_remarked_on():
    with pytest.raises(SojournError, match="with --date"):
        read(table(pay=[1, 2]), date=None)
    assert "each row is an episode" in read(table(pay=[1, 2]), episode=None)[1]
    assert read(table(who=["a", "b"]), date=None)[0].rows.terminated.all()


@FORMS
def test_numbers_of_staff_beside_words_are_labels(name):
    staff = ["Start", "112", "561", "112", "10", "End"]
    log, _ = read(table(what=staff, by=staff), name=name, obs="by")
    assert (
        log.action.columns["what"] == log.obs.columns["by"] == ["10", "112", "561", "End", "Start"]
    )


@pytest.mark.parametrize("cells", [["1", "2", "high"], ["1.5", "2", "3", "high", "low"]], ids=str)
def test_a_word_among_amounts_is_refused_with_the_cure(cells):
    with pytest.raises(SojournError, match=r"must be a number \(--category"):
        read(table(x=cells), obs="x")


@pytest.mark.parametrize("name", ["log.csv", "log.xlsx", ""])
@pytest.mark.parametrize(
    ("plain", "doubtful", "value"),
    [("1.250,5", "1.200", 1200), ("1.250,5 €", "1,200", 1.2), ("1,250.5", "1,200", 1200)],
)
def test_one_column_shows_the_decimal_mark_of_another(plain, doubtful, value, name):
    log, _ = read(table(pay=[doubtful, "7"], other=[plain, "3"]), name=name)
    assert log.rows.reward.tolist() == [value, 7]


def test_a_workbooks_own_numbers_are_not_read_as_text():
    frame = table(pay=[1.234, "1.200", 2.5], x=["1.250,5", 1.125, 3])
    log, _ = read(frame, name="log.xlsx", obs="x")
    assert (log.rows.reward.tolist(), observed(log)["x"]) == (
        [1.234, 1200, 2.5],
        [1250.5, 1.125, 3],
    )
    assert read(frame, name="log.xlsx", decimal=",")[0].rows.reward[0] == 1.234


@pytest.mark.parametrize(
    "others", [{"x": [0.5, 1]}, {"x": ["0,5", "1"], "y": ["0.5", "1"]}], ids=str
)
def test_text_in_a_workbook_that_nothing_settles_is_asked_about(others):
    with pytest.raises(SojournError, match="--decimal"):
        read(table(pay=["1.200", "7"], **others), name="log.xlsx")
