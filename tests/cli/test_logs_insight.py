import shlex
from pathlib import Path

import pytest

import sojourn
from sojourn.oar import enrich_rtg, plot_insight
from tests.support.oar_frames import golf

LOG = "who,hour,size,job,pay\na,0,big,cut,1\na,2,big,weld,8\nb,0,small,cut,5\nb,1,big,cut,0\n"
OPTIONS = shlex.split("--episode who --date hour --action job --reward pay")


@pytest.fixture
def drawn(monkeypatch):
    """The axes of each picture that the command draws."""
    axes = []
    monkeypatch.setattr(
        "sojourn.offline.insight.plot_insight",
        lambda frame, labels, _: axes.append(plot_insight(frame, labels).axes[0]),
    )
    return axes


def test_a_table_and_its_run_give_one_picture_with_the_labels(cli, drawn):
    Path("log.csv").write_text(LOG)
    assert cli("insight", "log.csv", *OPTIONS, "--x", "SIZE", "--gamma", 0.5).code == 0
    cli("import", "log.csv", *OPTIONS, "--obs", "size", "--gamma", 0.5, "--out", "run.db")
    assert cli("insight", "run.db").code == 0
    weld = 8 / (1 - 0.5**1.5)  # the last row lasts the typical gap
    assert len(drawn) == 2
    for axes in drawn:
        assert [label.get_text() for label in axes.get_xticklabels()] == ["big", "small"]
        assert [label.get_text() for label in axes.get_yticklabels()] == ["cut", "weld"]
        assert axes.images[0].get_array()[1, 0] == pytest.approx(weld)


def test_a_frames_own_returns_are_drawn_in_the_bins_asked_for(cli, drawn):
    frame = enrich_rtg(golf(10), 0.5)
    frame["rtg0", "cumulative pay"] = 7.0
    frame.to_parquet("golf.parquet")
    assert cli("insight", "golf.parquet", "--bins", 2).code == 0
    assert drawn[0].images[0].get_array().tolist() == [[7, 7], [7, 7]]


def test_the_picture_goes_beside_the_log(cli):
    Path("log.csv").write_text(LOG)
    assert "name a column with --x" in cli("insight", "log.csv", *OPTIONS).error
    assert "did you mean 'size'" in cli("insight", "log.csv", *OPTIONS, "--x", "sise").error
    assert cli("insight", "log.csv", *OPTIONS, "--obs", "size").code == 0
    assert Path("log-insight.png").read_bytes().startswith(b"\x89PNG")


def test_a_trained_run_is_drawn_with_its_envs_names(cli, drawn):
    sojourn.train("sojourn/Workshop-v0", decisions=300, out="run.db")
    for axis in ([], ["--x", "broken"], ["--x", "obs[4]"]):
        assert cli("insight", "run.db", *axis).code == 0
    assert [axes.get_xlabel() for axes in drawn] == ["wear 0", "broken", "obs[4]"]
    actions = [label.get_text() for label in drawn[1].get_yticklabels()]
    assert actions == ["short job", "long job", "service"]
    assert drawn[1].images[0].get_array().mask[:, 1].tolist() == [True, True, False]
