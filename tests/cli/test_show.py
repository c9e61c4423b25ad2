import json
from pathlib import Path

import pytest

import sojourn
from tests.support.processes import sql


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
