import itertools
import statistics

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sojourn import SojournError
from sojourn.oar import discount_from_horizon, enrich_rtg
from tests.support.oar_frames import golf, oar


def returns(frame, *arguments, **options):
    return enrich_rtg(frame, *arguments, **options)["rtg0", "cumulative pay"].to_list()


@pytest.mark.parametrize("time_unit", [None, "1min", pd.Timedelta(seconds=60)])
def test_the_golf_guides_values(time_unit):
    expected = [-0.631686, -0.605225, -0.523078, -0.566191, -0.507397]
    assert returns(golf(), 0.75, time_unit=time_unit)[:5] == pytest.approx(expected, abs=1e-6)


def test_discount_from_horizon():
    assert discount_from_horizon(10) == 0.7411344491069477
    assert discount_from_horizon(2, tolerance=0.25) == 0.5


def by_hand(rows, ended, discount, mode, timed):
    """The definition, a row at a time. `rows` are (episode, date, reward)."""
    episodes = {}
    for position, (name, date, reward) in sorted(enumerate(rows), key=lambda row: row[1][1]):
        episodes.setdefault(name, []).append((position, date, reward))
    gaps = {n: [b[1] - a[1] for a, b in itertools.pairwise(e)] for n, e in episodes.items()}
    typical = statistics.median([gap for g in gaps.values() for gap in g if gap] or [1])
    spans = {n: [*g, typical] if timed else [1] * (len(g) + 1) for n, g in gaps.items()}
    kept = statistics.mean(discount**span for s in spans.values() for span in s)
    forever = statistics.mean(reward for _, _, reward in rows) / (1 - kept)
    result, final = [None] * len(rows), [False] * len(rows)
    for name, episode in episodes.items():
        final[episode[-1][0]] = ended[name]
        for i, (position, _, _) in enumerate(episode):
            times = [0, *itertools.accumulate(spans[name][i:])]
            total = sum(discount**t * row[2] for t, row in zip(times, episode[i:], strict=False))
            if not ended[name] and mode == "scale":
                total /= 1 - discount ** times[-1]
            if not ended[name] and mode == "mean":
                total += discount ** times[-1] * forever
            result[position] = total
    return result, final


@settings(max_examples=80)
@given(
    rows=st.lists(
        st.tuples(st.integers(0, 3), st.integers(0, 6), st.integers(-9, 9)), min_size=1, max_size=25
    ),
    ended=st.lists(st.booleans(), min_size=4, max_size=4),
    discount=st.sampled_from([0.0, 0.5, 0.99]),
    mode=st.sampled_from(["scale", "zero", "mean"]),
    timed=st.booleans(),
)
def test_unsorted_rows_and_equal_dates_match_the_definition(rows, ended, discount, mode, timed):
    expected, final = by_hand(rows, ended, discount, mode, timed)
    frame = oar(*map(list, zip(*rows, strict=True)), term1_end=final)
    found = returns(frame, discount, mode, time_unit=1 if timed else None)
    assert found == pytest.approx(expected, abs=1e-8)


@pytest.mark.parametrize("mode", ["scale", "zero", "mean"])
def test_the_unit_of_time_does_not_matter(mode):
    hours = np.array([0, 1.5, 7, 2, 2.25])
    stamps = pd.Timestamp("2025-01-01") + pd.to_timedelta(hours, "h")
    in_hours, dated = (oar([1, 1, 1, 2, 2], d, [1, 2, 3, 4, 5]) for d in (hours, stamps))
    expected = pytest.approx(returns(in_hours, 0.9, mode, time_unit=1))
    assert returns(in_hours, 0.9**24, mode, time_unit=24) == expected
    assert returns(dated, 0.9**24, mode, time_unit="1D") == expected
    assert returns(dated, 0.9 ** (1 / 3600), mode, time_unit="1s") == expected


@pytest.mark.parametrize("duration", [[np.nan, 2], pd.to_timedelta([None, "2h"])])
def test_the_last_rows_duration_is_the_stated_one(duration):
    frame = oar([1, 1], pd.to_timedelta([0, 1], "h"), [1, 3], obs1_duration=duration)
    assert returns(frame, 0.5, time_unit="1h") == pytest.approx([2.5 / 0.875, 3 / 0.75])


def test_time_is_elapsed_time_across_a_change_of_the_clocks():
    dates = pd.to_datetime(["2025-03-30 01:30", "2025-03-30 03:30"]).tz_localize("Europe/Paris")
    assert returns(oar([1, 1], dates, [0, 8]), 0.5, "zero", time_unit="1h") == [4, 8]


def test_nanoseconds_since_1970_are_subtracted_exactly():
    frame = oar([1, 1], [1_700_000_000_000_000_001, 1_700_000_000_000_000_002], [0, 8])
    assert returns(frame, 0.5, "zero", time_unit=1) == [4, 8]


def test_episodes_differ_in_any_level():
    index = pd.MultiIndex.from_arrays([[1, 1, 2], list("aba"), [0, 1, 2]], names=["x", "y", "date"])
    assert returns(oar([0] * 3, [0] * 3, [1, 2, 4]).set_axis(index), 1, "zero") == [1, 2, 4]


def test_each_reward_gets_a_column_and_the_input_is_unchanged():
    frame = oar([1, 1], [0, 1], [1, 2], rew1_tip=[10, 20])
    before = frame.copy()
    enriched = enrich_rtg(enrich_rtg(frame, 0.9), 0.5, "zero")
    assert enriched["rtg0"].to_dict("list") == {
        "cumulative pay": [2, 2],
        "cumulative tip": [20, 20],
    }
    enriched.iloc[0, :] = 0
    pd.testing.assert_frame_equal(frame, before)


def test_a_frame_without_rows():
    assert returns(golf(1).iloc[:0], 0.5) == []


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"discount": 1.5}, "discount must be"),
        ({"discount": 1}, "no finite worth"),
        ({"value_estimation_mode": "scaled"}, "did you mean 'scale'"),
        ({"time_unit": 60}, "dates are times"),
        ({"time_unit": "1 month"}, "fixed span"),
        ({"time_unit": "0h"}, "fixed span"),
    ],
)
def test_bad_arguments(arguments, message):
    with pytest.raises(SojournError, match=message):
        enrich_rtg(golf(2), **{"discount": 0.5} | arguments)
