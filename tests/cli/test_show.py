import json
import subprocess
import sys
from pathlib import Path

import pytest

import sojourn
from tests.support.processes import names_in, read_only, sql


def test_show_summarises_and_prints_a_runs_text_as_text(cli):
    run = sojourn.train("CartPole-v1", decisions=2000, out="run.db")
    sql("run.db", "UPDATE run SET value = ? WHERE key = 'env'", json.dumps("[red]\x1b[2J\n\x9b"))
    shown, scores = cli("show", "run.db").out, run.episodes()["score"]
    assert f"{len(scores)} episodes" in shown
    assert f"the record is {scores.max():g}" in shown
    assert r"[red]\x1b[2J\n\x9b" in shown
    assert cli("show", "run.db", "--json").out.isascii()
    assert "\x1b" not in cli("evaluate", "run.db").error
    assert "there is no file" in cli("show", "missing.db").error


def test_plot_draws_a_curve_for_each_run(cli):
    for name in ("_first.db", r"$\second$.db"):
        sojourn.train("CartPole-v1", decisions=1000, out=name)
    assert cli("plot", "_first.db", r"$\second$.db", "--out", "curves.svg").code == 0
    picture = Path("curves.svg").read_text()
    assert ("<!-- _first -->" in picture, r"<!-- $\second$ -->" in picture) == (True, True)
    assert (
        cli("plot", "_first.db", "--out", "a/b.png", "--x", "seconds", "--y", "reward_rate").code
        == 0
    )
    assert Path("a/b.png").read_bytes().startswith(b"\x89PNG")
    assert "must end in" in cli("plot", "_first.db", "--out", "_first.db").error
    sojourn.train("sojourn/Workshop-v0", decisions=9, out="short.db")
    assert "no finished episode" in cli("plot", "short.db", "--out", "x.png").error


def test_help_and_version(cli):
    assert "train" in cli().out
    assert cli("--version").out == f"sojourn {sojourn.__version__}\n"
    assert "train" in cli("trian").error


def test_a_run_plots_itself():
    run = sojourn.train("CartPole-v1", decisions=2000)
    (line,) = run.plot("curve.png", x="episodes").axes[0].lines
    scores = run.episodes()["score"]
    assert line.get_xydata()[-1].tolist() == [len(scores), pytest.approx(scores.tail(5).mean())]
    assert Path("curve.png").read_bytes()[:4] == run.plot()._repr_png_()[:4] == b"\x89PNG"


WRITERS = [
    *(f"plot run.db --out {{}}/new.{kind}" for kind in ("png", "svg", "pdf")),
    "insight run.db --out {}/new.png",
    *(f"export run.db --to {kind} --out {{}}/new.{kind}" for kind in ("csv", "minari", "onnx")),
    "import run.csv --out {}/new.db",
    "recommend run.db run.csv --out {}/new.csv",
    "train CartPole-v1 --no-serve --out {}/new.db",
    "train CartPole-v1 --no-serve --tensorboard {}",
    "sweep CartPole-v1 --out {}",
]


@pytest.mark.parametrize(
    "place",
    [
        "locked",
        *(pytest.param(p, marks=pytest.mark.slow) for p in ("locked/below", "run.csv", "x" * 300)),
    ],
    ids=range(4),
)
def test_a_place_that_cannot_be_written_is_one_line(cli, tmp_path, place):
    sojourn.train("CartPole-v1", decisions=600, envs=2, out="run.db")
    assert cli("export", "run.db", "--to", "csv").code == 0
    Path("locked").mkdir()
    with read_only(tmp_path / "locked"):
        for command in WRITERS:
            assert place in cli(*command.format(place).split()).error, command
    assert names_in("locked") == []


def test_output_to_a_full_disk_is_one_line():
    with Path("/dev/full").open("w") as full:
        command = [sys.executable, "-m", "sojourn", "--version"]
        ended = subprocess.run(command, stdout=full, stderr=subprocess.PIPE, text=True)
    assert ended.returncode == 1
    assert ended.stderr == "error: cannot write the output: No space left on device\n"
