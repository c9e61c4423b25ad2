import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import integrate

from sojourn import SojournError
from sojourn.core.discount import choose_gamma, discounted_rewards, half_life_of


@pytest.mark.parametrize(
    ("gamma", "timing", "duration", "expected"),
    [
        (0.5, "start", 2, 2),
        (0.5, "end", 2, 0.5),
        (0.5, "spread", 2, 0.75 / math.log(2)),
        (0.5, "spread", 0, 2),
        (1.0, "spread", 2, 2),
        (0.0, "end", 0, 2),
        (0.0, "end", 2, 0),
        (0.0, "spread", 2, 0),
    ],
)
def test_reward_timing(gamma, timing, duration, expected):
    found = discounted_rewards(gamma, np.array([2.0]), np.array([float(duration)]), timing)
    assert found == pytest.approx([expected])


@given(st.floats(0.01, 1), st.lists(st.tuples(*[st.integers(0, 8)] * 3), min_size=1, max_size=5))
def test_events_equal_the_integral_of_their_rates(gamma, spans):
    events = np.array(
        [(1, start, start + length, amount) for start, length, amount in spans], float
    )
    expected = sum(
        amount * gamma**start
        if end == start
        else amount / (end - start) * integrate.quad(lambda t: gamma**t, start, end)[0]
        for _, start, end, amount in events
    )
    found = discounted_rewards(gamma, np.array([3.0, 0, 5]), np.ones(3), "end", events)
    assert found == pytest.approx([3 * gamma, expected, 5 * gamma])


def test_arguments_override_metadata_which_overrides_the_default():
    assert (choose_gamma(0.5, None, 0.9), choose_gamma(None, None, 0.9)) == (0.5, 0.9)
    assert (choose_gamma(0, None, 0.9), choose_gamma(None)) == (0, 0.99)
    assert choose_gamma(None, 7, 0.9) ** 7 == pytest.approx(0.5)
    assert half_life_of(choose_gamma(None, 3e7)) == pytest.approx(3e7)
    with pytest.raises(SojournError, match="not both"):
        choose_gamma(0.5, 3)
