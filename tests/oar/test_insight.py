from pathlib import Path

import numpy as np
import pytest

from sojourn import SojournError
from sojourn.oar import bin_with_quantiles, enrich_rtg, plot_insight
from tests.support.oar_frames import golf, oar

POSITION, MOVE = ("obs0", "position"), ("act0", "move")


def test_bins_hold_equally_many_rows_and_leave_the_input_alone():
    frame = golf(100)
    binned = bin_with_quantiles(frame, {POSITION: 4, MOVE: 5})
    assert binned[POSITION].value_counts().to_list() == [250] * 4
    assert binned[MOVE].value_counts().to_list() == [200] * 5
    binned.iloc[0, binned.columns.get_loc(("rew1", "pay"))] = 99
    assert frame.equals(golf(100))


def test_equal_values_make_fewer_bins():
    frame = oar([1] * 6, range(6), [1] * 6, obs0_x=[0, 0, 0, 0, 0, 9], obs0_y=[3] * 6)
    binned = bin_with_quantiles(frame, {("obs0", "x"): 3, ("obs0", "y"): 3})
    assert binned["obs0"].count().to_list() == [6, 6]
    assert binned["obs0"].nunique().to_list() == [1, 1]


def test_cells_show_the_means_and_counts_that_pandas_finds():
    frame = bin_with_quantiles(enrich_rtg(golf(100), 0.75), {POSITION: 4, MOVE: 3})
    axes = plot_insight(frame, [POSITION, MOVE], "golf.png").axes[0]
    groups = frame["rtg0", "cumulative pay"].groupby([frame[MOVE], frame[POSITION]], observed=False)
    np.testing.assert_allclose(axes.images[0].get_array().ravel(), groups.mean())
    counts = [text.get_text() for text in axes.texts if text.get_text().startswith("n=")]
    assert counts == [f"n={count}" for count in groups.size()]
    assert Path("golf.png").read_bytes().startswith(b"\x89PNG")


def test_labels_are_drawn_as_they_are_and_an_empty_cell_has_no_mean():
    frame = oar([1, 2, 3], [0] * 3, [1, 2, 3], obs0_x=["$a^$", "b", "b"], act0_y=[0, 0, 1])
    axes = plot_insight(enrich_rtg(frame, 0), [("obs0", "x"), ("act0", "y")], "x.svg").axes[0]
    assert [label.get_text() for label in axes.get_xticklabels()] == ["$a^$", "b"]
    assert axes.images[0].get_array().tolist() == [[1, 2], [None, 3]]


def test_a_cell_of_one_row_has_no_colour_and_no_say_in_the_scale():
    frame = oar(range(11), [0] * 11, [1] * 5 + [3] * 5 + [900], obs0_x=list("aaaaabbbbbc"))
    axes = plot_insight(enrich_rtg(frame, 0), [("obs0", "x"), ("act0", "choice")]).axes[0]
    assert axes.images[0].get_clim() == (1, 3)
    assert axes.images[0].get_alpha().tolist() == [[1, 1, 0]]
    assert "900" in [text.get_text() for text in axes.texts]


def test_the_commonest_labels_of_a_long_list_are_shown():
    names = [f"rare {i}" for i in range(80)] + [f"usual {i:02}" for i in range(20)] * 2
    frame = oar(range(120), [0] * 120, [1] * 120, obs0_x=names)
    axes = plot_insight(enrich_rtg(frame, 0), [("obs0", "x"), ("act0", "choice")]).axes[0]
    assert [label.get_text() for label in axes.get_xticklabels()] == names[80:100]
    assert "20 commonest of 100" in axes.get_xlabel()


def test_what_cannot_be_drawn():
    frame = enrich_rtg(golf(10), 0.5)
    frame["obs0", "name"] = list(map(str, range(100)))
    frame["obs0", "blank"] = np.nan
    for arguments, message in [
        ((golf(2), [POSITION, MOVE]), "rtg0"),
        ((frame, [POSITION]), "two"),
        ((frame, POSITION), "two"),
        ((frame, [POSITION, ("act0", "mvoe")]), "did you mean"),
        ((frame, [POSITION, ("obs0", "blank")]), "no values"),
        ((frame, [POSITION, MOVE], "picture.doc"), ".png"),
    ]:
        with pytest.raises(SojournError, match=message):
            plot_insight(*arguments)
    with pytest.raises(SojournError, match="numbers"):
        bin_with_quantiles(frame, {("obs0", "name"): 2})
