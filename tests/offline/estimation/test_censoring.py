import numpy as np
import pytest
from scipy import stats

from sojourn.offline.estimation.censoring import kaplan_meier_weights


@pytest.mark.parametrize("seed", range(3))
def test_the_weights_are_the_steps_of_kaplan_and_meiers_curve(seed):
    rng = np.random.default_rng(seed)
    takes, followed = rng.integers(1, 30, 200), rng.integers(0, 25, 200)
    duration, is_open = np.minimum(takes, followed), takes > followed
    weights = kaplan_meier_weights(duration, is_open) / 200
    curve = stats.ecdf(stats.CensoredData.right_censored(duration, is_open))
    finished = [weights[~is_open & (duration <= day)].sum() for day in range(25)]
    assert finished == pytest.approx(curve.cdf.evaluate(range(25)))
    assert weights[is_open].sum() == pytest.approx(curve.sf.evaluate(25))
    assert duration[is_open & (weights > 0)].min() >= duration[~is_open].max()
