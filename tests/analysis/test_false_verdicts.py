import numpy as np
import pytest

from benchmarks import verdicts


@pytest.mark.guard
def test_few_verdicts_are_false_and_most_real_leads_are_found():
    false = [verdicts.false_verdicts(name, 100) for name in verdicts.KINDS]
    assert np.mean(false) <= 0.07
    assert max(false) <= 0.12
    assert np.mean([verdicts.leads_found(name, 20) for name in verdicts.KINDS]) > 0.5
