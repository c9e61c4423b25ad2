import numpy as np
import pytest
from scipy import stats

from sojourn.core.estimate import Estimate
from sojourn.scenarios.intervals import estimate_mean, linearised


@pytest.mark.parametrize("count", [2, 3, 5, 30, 100_000])
def test_the_interval_is_students(count):
    samples = np.random.default_rng(count).normal(size=count)
    expected = stats.ttest_1samp(samples, 0).confidence_interval()
    assert estimate_mean(samples)[1:] == pytest.approx(expected, rel=1e-4)


def test_the_interval_of_a_ratio_covers_the_truth_95_times_in_100():
    rng = np.random.default_rng(0)
    times = rng.exponential(size=(1000, 200))
    estimates = map(
        estimate_mean, map(linearised, 3 * times + rng.exponential(size=times.shape), times)
    )
    assert np.mean([low < 4 < high for _, low, high in estimates]) == pytest.approx(0.95, abs=0.02)


def test_digits_follow_the_margin():
    assert str(Estimate(45.0234, 43.1, 46.9468)) == "45.0 ± 1.9"
    assert str(Estimate(500, 500, 500)) == str(estimate_mean(np.array([500.0]))) == "500"
