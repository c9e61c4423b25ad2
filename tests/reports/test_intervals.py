import pytest
from hypothesis import given
from hypothesis import strategies as st

from sojourn.core.estimate import Estimate
from sojourn.reports.intervals import interval_plot

NUMBERS = st.floats(-1e12, 1e12).map(lambda number: round(number, 12))


@given(st.lists(st.tuples(NUMBERS, NUMBERS.map(abs)), min_size=1, max_size=4), st.booleans())
def test_every_mark_is_on_the_axis_and_ticks_stand_where_they_say(pairs, differences):
    estimates = {str(i): Estimate(m, m - gap, m + gap) for i, (m, gap) in enumerate(pairs)}
    plot = interval_plot(estimates, differences=differences)
    assert all(0 < low <= mean <= high < 100 for mean, low, high in (r.places for r in plot.rows))
    assert 1 <= len(plot.axis.ticks) <= 6
    for place, label in plot.axis.ticks:
        assert plot.axis.place(float(label.replace(",", ""))) == pytest.approx(place, abs=0.1)


def test_only_a_difference_that_is_clear_of_0_is_better_or_worse():
    estimates = {"a": Estimate(2, 1, 3), "b": Estimate(1, -1, 3), "c": Estimate(-2, -3, -1)}
    rows = interval_plot(estimates, differences=True, sign=-1).rows
    assert [row.tone for row in rows] == ["worse", "unclear", "better"]
