"""Tables as people save them, through `import` and `validate`."""

import bz2
import datetime
import gzip
import io
import json
import lzma
import pickle
import shlex
import zipfile
from pathlib import Path

import openpyxl
import pandas as pd
import pyarrow
import pytest
from openpyxl.chart import BarChart, Reference

import sojourn
from sojourn.offline.tables import files
from tests.support.oar_frames import golf

CLEAN = """\
machine,time,wear,job,profit,over
007,2025-03-29 23:00:00,0.5,café,1202.5,false
007,2025-03-30 02:30:00,1.25,long job,-3.25,true
7,2025-04-03 08:00:00,0.5,café,2,false
NA,2025-04-03 08:00:00,0.5,None,2.5,false
NA,2025-04-03 09:00:00,2.5,café,12.75,false
"""
OPTIONS = shlex.split(
    "--episode machine --date time --action job --reward profit --obs wear --terminated over "
    "--time-unit 1h"
)
HEADER, *ROWS = CLEAN.splitlines()


def with_dates(*dates):
    cells = (row.split(",") for row in ROWS)
    return "\n".join(
        [HEADER, *(",".join([c[0], d, *c[2:]]) for c, d in zip(cells, dates, strict=True))]
    )


def dated(pattern):
    return with_dates(*(pd.Timestamp(row.split(",")[1]).strftime(pattern) for row in ROWS))


SEMICOLONS = CLEAN.replace(",", ";").replace(".", ",")
IN_PARIS = ["2025-03-30 00:00", "2025-03-30 04:30", *["2025-04-03 10:00"] * 2, "2025-04-03 11:00"]
SAVED = {
    "clean": CLEAN,
    "semicolons and decimal commas": SEMICOLONS,
    "semicolons and decimal points": CLEAN.replace(",", ";"),
    "thousands points": SEMICOLONS.replace("1202,5", "1.202,5"),
    "thousands commas": CLEAN.replace("1202.5", '"1,202.5"'),
    "tabs": CLEAN.replace(",", "\t"),
    "byte-order mark": "\ufeff" + CLEAN,
    "windows line ends": CLEAN.replace("\n", "\r\n"),
    "title": "Jobs, spring 2025\n\n" + CLEAN,
    "padded title": "Jobs,,,,,\n,,,,,\n" + CLEAN,
    "everything at once": "\ufeffJobs, spring\n\n" + SEMICOLONS.replace("\n7;", "\n;;;;;\n\n7;"),
    "empty rows": CLEAN.replace("\nNA", "\n\n,,,,,\n  \nNA"),
    "header case": "\n".join([HEADER.upper().replace(",", " , "), *ROWS]),
    "separator after each row": "\n".join([HEADER, *(row + "," for row in ROWS)]),
    "unsorted": "\n".join([HEADER, *reversed(ROWS)]),
    "separate accents": CLEAN.replace("é", "e\u0301", 1),
    "typographic minus": CLEAN.replace("-3.25", "\N{MINUS SIGN}3.25"),
    "yes and no": CLEAN.replace("true", "Yes").replace("false", ""),
    "excel's own csv": CLEAN.replace("\n", "\r\n").encode("cp1252"),
    "excel's unicode text": CLEAN.replace(",", "\t").encode("utf-16"),
    "utf-16 without a mark": CLEAN.encode("utf-16le"),
    "dollars": CLEAN.replace("1202.5", '"$1,202.50"').replace("-3.25", "($3.25)"),
    "euros": SEMICOLONS.replace("1202,5", "1.202,50 €")
    .replace("-3,25", "3,25- €")
    .encode("cp1252"),
    "day first": dated("%d.%m.%Y %H:%M"),
    "month first": dated("%m/%d/%y %I:%M %p"),
    "month names": dated("%d %b %Y %H:%M"),
    "offsets across a change of the clocks": with_dates(
        IN_PARIS[0] + "+01:00", *(date + "+02:00" for date in IN_PARIS[1:])
    ),
}


def imported(cli, content, *options, name="log.csv"):
    if content is not None:
        Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return cli("import", name, *OPTIONS, *options, "--out", "run.db")


def assert_read_right(result, job="job"):
    assert (result.code, result.err) == (0, "")
    frame = sojourn.open_run("run.db").to_oar()
    assert frame.index.to_list() == [("007", 0), ("007", 3.5), ("7", 0), ("NA", 0), ("NA", 1)]
    assert frame.droplevel("signal", axis=1).to_dict("list") == {
        "wear": [0.5, 1.25, 0.5, 0.5, 2.5],
        job: ["café", "long job", "café", "None", "café"],
        "profit": [1202.5, -3.25, 2, 2.5, 12.75],
        "duration": [3.5, 2.25, 1, 1, 0],
        "still_open": [False, False, True, False, True],
        "terminated": [False, True, False, False, False],
    }


@pytest.mark.parametrize("form", SAVED)
def test_a_csv_file_reads_like_the_clean_one(form, cli):
    assert_read_right(imported(cli, SAVED[form]))


def test_a_last_row_of_totals_is_left_out_by_name(cli):
    result = imported(cli, CLEAN + "Total,,,,1216.5,\n")
    assert result.err == "warning: row 7 is taken for a total, and left out\n"
    assert_read_right(result._replace(err=""))


def test_an_accent_far_down_a_file_in_cp1252(cli):
    rows = (f"{n // 2},2025-01-0{1 + n % 2},1,x,1,{n % 2}\n" for n in range(60_000))
    late = f"{HEADER}\n{''.join(rows)}late,2025-01-01,1,café,1,1\n"
    assert "job (café, x)" in imported(cli, late.encode("cp1252")).out


@pytest.mark.parametrize(("word", "encoding"), [("ремонт", "cp1251"), ("修理する", "shift_jis")])
def test_another_encoding_is_not_misread_without_a_word(word, encoding, cli):
    content = CLEAN.replace("café", word).encode(encoding)
    assert "--encoding" in imported(cli, content).err
    Path("run.db").unlink(missing_ok=True)
    assert word in imported(cli, content, "--encoding", encoding).out


def zipped(content):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("export/log.csv", content)
        archive.writestr("__MACOSX/export/._log.csv", "junk")
    return buffer.getvalue()


PACKERS = {
    "gz": gzip.compress,
    "bz2": bz2.compress,
    "xz": lzma.compress,
    "zst": lambda content: pyarrow.compress(content, "zstd", asbytes=True),
    "zip": zipped,
}


@pytest.mark.parametrize("ending", PACKERS)
def test_a_compressed_file(ending, cli, monkeypatch):
    name, content = f"log.csv.{ending}", SEMICOLONS.encode("cp1252")
    assert f"cannot read {name}" in imported(cli, PACKERS[ending](content)[:-30], name=name).error
    assert_read_right(imported(cli, PACKERS[ending](content), name=name))
    Path("run.db").unlink()
    monkeypatch.setattr(files, "MAX_BYTES", 100_000)
    assert "limit is 100 kB" in imported(cli, PACKERS[ending](b"," * 200_000), name=name).error


def test_a_small_archive_that_unpacks_to_gigabytes_is_refused_early(cli):
    bomb = gzip.compress(b"0" * 10_000_000) * 1000
    assert "the limit is" in imported(cli, bomb[: len(bomb) // 50], name="log.xes.gz").error


def as_xes(frame, prologue=""):
    def event(row):
        cells = (f'<string key="{k}" value="{v}"/>' for k, v in row.items() if k != "machine")
        return f'<event>{"".join(cells)}<list key="l"><int key="wear" value="9"/></list></event>'

    traces = (
        f"<trace>{''.join(map(event, rows.to_dict('records')))}"
        f'<string key="concept:name" value="{name}"/></trace>'
        for name, rows in frame.groupby("machine")
    )
    defaults = '<global scope="event"><string key="job" value="none"/></global>'
    return f'{prologue}<log xmlns="http://www.xes-standard.org/">{defaults}{"".join(traces)}</log>'


def test_xes_and_its_usual_columns(cli):
    events = typed().rename(columns={"time": "time:timestamp", "job": "concept:name"})
    Path("log.xes.gz").write_bytes(gzip.compress(as_xes(events).encode()))
    result = cli("import", "log.xes.gz", *OPTIONS[6:], "--out", "run.db")
    assert_read_right(result, job="concept:name")


@pytest.mark.parametrize("entity", ['SYSTEM "secret.txt"', '"lol"'])
def test_xml_entities_are_neither_fetched_nor_expanded(entity, cli):
    Path("secret.txt").write_text("secret")
    content = as_xes(typed().assign(job="&e;"), f"<!DOCTYPE log [<!ENTITY e {entity}>]>")
    assert "declares the XML entity 'e'" in imported(cli, content, name="log.xes").error


@pytest.mark.parametrize("name", ["log.jsonl", "log.json"])
def test_json(name, cli):
    typed().to_json(name, orient="records", lines=name.endswith("l"), date_format="iso", indent=0)
    assert_read_right(imported(cli, None, name=name))


def test_parquet_in_arrows_own_types(cli):
    typed().convert_dtypes(dtype_backend="pyarrow").to_parquet("log.parquet")
    assert_read_right(imported(cli, None, name="log.parquet"))


def typed():
    Path("clean.csv").write_text(CLEAN, "utf-8")
    options = {"dtype": {"machine": str}, "keep_default_na": False, "parse_dates": ["time"]}
    return pd.read_csv("clean.csv", **options)


def test_parquet(cli):
    typed().set_index("machine").to_parquet("log.parquet")
    assert_read_right(imported(cli, None, name="log.parquet"))


def test_a_workbook_with_a_title_and_several_sheets(cli):
    book = openpyxl.Workbook()
    book.active.append(["Read me"])
    sheet = book.create_sheet("Jobs")
    for row in [["Jobs", datetime.date(2025, 4, 4)], [], HEADER.title().split(",")]:
        sheet.append(row)
    for row in typed().to_numpy().tolist():
        sheet.append(row)
        sheet.append([])
    book.save("log.xlsx")
    assert "no rows" in imported(cli, None, "--sheet", "Sheet", name="log.xlsx").error
    assert_read_right(imported(cli, None, name="log.xlsx"))


@pytest.mark.parametrize("kind", ["create_chartsheet", "create_sheet"])
def test_a_workbook_whose_first_sheet_is_a_chart(kind, cli):
    book, chart = openpyxl.Workbook(), BarChart()
    for row in [HEADER.split(","), *typed().to_numpy().tolist()]:
        book.active.append(row)
    chart.add_data(Reference(book.active, min_col=5, min_row=1, max_row=6))
    getattr(book, kind)("Chart", 0).add_chart(chart)
    book.save("log.xlsx")
    assert_read_right(imported(cli, None, name="log.xlsx"))


def test_an_error_in_a_workbook_is_named(cli):
    typed().assign(profit=["#DIV/0!", 1, 2, 3, 4]).to_excel("log.xlsx", index=False)
    assert "cells with errors" in imported(cli, None, name="log.xlsx").err


@pytest.mark.parametrize(
    ("content", "option"),
    [
        (
            with_dates(
                "03/04/2025 23:00", "04/04/2025 02:30", *["05/04/2025 08:00"] * 2, "5/4/25 9:00"
            ),
            ["--day-first"],
        ),
        (with_dates(IN_PARIS[0] + "+01:00", *IN_PARIS[1:]), ["--timezone", "Europe/Paris"]),
        (
            with_dates("20250330T0000+0100", *IN_PARIS[1:]),
            ["--timezone", "Europe/Paris"],
        ),
        (dated("%H%M_%d%m%Y"), ["--date-format", "%H%M_%d%m%Y"]),
    ],
    ids=lambda value: value[0] if isinstance(value, list) else "",
)
def test_the_message_names_the_option_that_settles_it(content, option, cli):
    assert option[0] in imported(cli, content).error
    assert_read_right(imported(cli, content, *option))


def test_local_times_across_a_change_of_the_clocks(cli):
    twice = with_dates("2025-10-26 02:30", *IN_PARIS[1:])
    assert (
        "row 2: 2025-10-26 02:30:00 came twice" in imported(cli, twice, "--timezone", "CET").error
    )
    assert_read_right(imported(cli, with_dates(*IN_PARIS), "--timezone", "Europe/Paris"))


@pytest.mark.parametrize(
    "names", [["007", "7"], ["0x", "a1"], ["1", "1\N{ARABIC-INDIC DIGIT TWO}"]]
)
def test_names_that_only_resemble_integers_stay_text(names, cli):
    rows = (f"{name},2025-01-0{day},1,x,1,no" for name in names for day in (1, 2))
    assert imported(cli, "\n".join([HEADER, *rows])).code == 0
    assert sojourn.open_run("run.db").to_oar().index.unique("machine").to_list() == names


def test_an_empty_cell_of_a_typed_table_is_missing(cli):
    typed().assign(job=["x", None, "x", "x", "x"]).to_parquet("log.parquet")
    assert "row 2: 'job' must not be empty" in imported(cli, None, name="log.parquet").error


@pytest.mark.parametrize(("mark", "total"), [(".", 1239), (",", 6.234)])
def test_a_number_that_reads_two_ways(mark, total, cli):
    Path("log.csv").write_text('e,t,a,r\n1,1,0,"1,234"\n1,2,0,5\n')
    command = shlex.split("import log.csv --episode e --date t --action a --reward r --out run.db")
    assert "row 2: '1,234'" in cli(*command).error
    assert "--decimal" in cli(*command).error
    assert cli(*command, "--decimal", mark).code == 0
    assert sojourn.open_run("run.db").transitions().reward.sum() == total


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        (HEADER, "no rows"),
        (CLEAN.replace("profit", "profits"), "did you mean 'profits'"),
        (CLEAN.replace("wear", "Profit", 1).replace(",profit", ",PROFIT"), "2 columns called"),
        (CLEAN.replace("1202.5", "1202,5"), "row 2 has more cells"),
        (CLEAN.replace("1.25", "#DIV/0!"), "episode '007', row 3: 'wear' must be a number"),
        (CLEAN.replace("1.25", "1\N{ARABIC-INDIC DIGIT TWO}"), "row 3: 'wear' must be a number"),
        (CLEAN.replace("2025-04-03 09:00:00", "now"), "row 6: 'time' must be a date"),
        (with_dates("13/01/2025", "01/13/2025", *["14/01/2025"] * 3), "row 3.*its day first"),
        (CLEAN + "Spare,,,,1216.5,\n", "episode 'Spare', row 7"),
        (with_dates(*"12345"), "time unit is 1h, but the dates are numbers"),
    ],
    ids=lambda value: value[:25],
)
def test_a_bad_table_is_one_line_and_leaves_no_run(content, message, cli):
    assert pd.Series([imported(cli, content).error]).str.contains(message).item()
    assert not Path("run.db").exists()


@pytest.mark.parametrize("name", ["log.parquet", "log.xlsx", "log.pkl", "log.xes", "log.jsonl"])
def test_a_damaged_file(name, cli):
    assert f"cannot read {name}" in imported(cli, "junk", "--trust-pickle", name=name).error


def test_a_missing_file_and_missing_options(cli):
    assert "there is no file" in cli("import", "log.csv", "--out", "run.db").error
    Path("log.csv").write_text(CLEAN, "utf-8")
    error = cli("import", "log.csv", "--date", "time", "--out", "run.db").error
    assert "with --action, --reward. It has machine, time, wear" in error


def test_validate_lists_every_problem_at_once(cli):
    rows = [*ROWS, "007,2025-05-01,1,x,1,no", "8,,1,x,1,no", "8,2025-05-01,1,,\x1b[2J,maybe"]
    Path("log.csv").write_text("\n".join(["Title", HEADER, *rows]), "utf-8")
    result = cli("validate", "log.csv", *OPTIONS, "--obs", "shift")
    assert "not a valid log" in result.error
    expected = [
        "episode '8', row 9: 'time' must be a date",
        "unknown column 'shift'",
        "episode '8', row 10: 'job' must not be empty",
        r"episode '8', row 10: 'profit' must be a number, but is '\x1b[2J'",
        "episode '8', row 10: 'over' must be true or false, but is 'maybe'",
        "episode '007', row 8: the episode has already terminated",
    ]
    lines = result.out.splitlines()
    assert [line[: len(start)] for line, start in zip(lines, expected, strict=True)] == expected


def test_validate_takes_an_oar_frame_with_no_options(cli):
    frame = golf(3)
    frame.to_parquet("good.parquet")
    assert "30 decisions in 3 episodes" in cli("validate", "good.parquet").out
    frame["rew1", "pay"], frame["obs", "x"] = float("nan"), 0
    frame.to_parquet("bad.parquet")
    report = json.loads(cli("validate", "bad.parquet", "--json").out)
    assert not report["valid"]
    assert "unknown signal 'obs'" in report["problems"][0]
    assert report["problems"][-1].startswith("10 more rows")


@pytest.mark.parametrize(
    "obs", [["--obs", "a", "b"], ["--obs", "a,b"], ["--obs", "a", "--obs", "b"]]
)
def test_ways_to_list_observations_and_to_time_rewards(obs, cli):
    Path("log.csv").write_text("e,t,a,b,x,r,d\n1,0,5,6,0,8,\n1,1,7,8,1,8,2\n")
    options = shlex.split("--episode e --date t --action x --reward r --duration d --category b")
    timing = shlex.split("--gamma 0.5 --reward-timing end")
    assert cli("import", "log.csv", *obs, *options, *timing, "--out", "run.db").code == 0
    rows = sojourn.open_run("run.db").transitions()
    assert {key: part.tolist() for key, part in rows.obs.items()} == {"a": [5, 7], "b": [0, 1]}
    assert rows.discounted_reward.tolist() == [4, 2]


def test_labels_that_differ_only_in_case_get_a_warning(cli):
    result = imported(cli, CLEAN.replace("café", "Café", 1))
    assert "'Café' and 'café' in 'job' count as different" in result.err


class Trap:
    def __reduce__(self):
        return Path.touch, (Path("sprung"),)


def test_a_pickle_is_read_only_on_trust(cli):
    Path("trap.pkl").write_bytes(pickle.dumps(Trap()))
    assert "--trust-pickle" in cli("import", "trap.pkl", "--out", "run.db").error
    assert not Path("sprung").exists()
    golf(2).to_pickle("golf.pkl")
    assert cli("import", "golf.pkl", "--trust-pickle", "--out", "run.db").code == 0
    assert len(sojourn.open_run("run.db").transitions()) == 20


def test_input_past_a_limit_is_refused_unread(cli, monkeypatch):
    with Path("log.csv").open("wb") as file:
        file.truncate(files.MAX_BYTES + 1)  # sparse, and not a table: reading it would fail
    assert "the limit is 2 GB" in imported(cli, None).error
    assert "the limit is 5,000" in imported(cli, "a," * 6000).error

    monkeypatch.setattr(files, "MAX_BYTES", 100_000)
    with zipfile.ZipFile("log.xlsx", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("sheet.xml", " " * 200_000)
    assert "once unpacked" in imported(cli, None, name="log.xlsx").error
    monkeypatch.setattr(files, "MAX_CELLS", 10)
    typed().to_parquet("log.parquet")
    assert "30 cells" in imported(cli, None, name="log.parquet").error
