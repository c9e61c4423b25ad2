"""`explain` for candidates: rules whose formula is known must be found again."""

import runpy
from functools import partial
from pathlib import Path

import numpy as np
import pytest

import sojourn
from sojourn import Candidates, SojournError
from sojourn.envs import shops
from tests.support.choices import Nearest, nearest

SHOP = {"env": "sojourn/DynamicShop-v0", "env_args": {"length": 600}, "scenarios": 6}


def test_a_classic_rule_is_its_one_term():
    result = sojourn.explain(shops.shortest_time, **SHOP, max_leaves=2, tolerance=0)
    assert "take the candidate with the highest: - time\n" in str(result)
    assert (result.leaves, result.agreement, result.loss.mean) == (1, 1, 0)
    assert result.importance["time"] == 1
    with pytest.raises(SojournError, match="has no map"):
        result.plot()


def test_it_finds_a_formula_with_context_and_masks_and_names_stay_text():
    name = "<b>{0}\nraise SystemExit"

    def env():
        named = Nearest(masked=True)
        named.observation_space = Candidates([name, "noise"], ["target"])
        return named

    result = sojourn.explain(nearest, env, scenarios=10)
    # The nearest to the target has the highest 2 * place * target - place * place.
    assert (result.leaves, result.importance["noise"]) == (2, 0)
    assert result.agreement > 0.97
    assert result.loss.mean == result.comparison.difference("the policy", "the formula").mean < 0.5
    result.save("rule.py")
    obs = {"candidates": np.array([[0.1, 0], [0.5, 0], [0.7, 0]]), "context": [0.5]}
    rule = runpy.run_path("rule.py")["rule"]
    assert [rule(obs), rule(obs, [True, False, True])] == [1, 2]
    result.save("report.html")
    page = Path("report.html").read_text()
    assert "A formula of 2 terms" in page
    assert "<b>{0}" not in page


def test_there_must_be_a_choice_to_explain():
    with pytest.raises(SojournError, match="never had two candidates"):
        sojourn.explain(nearest, partial(Nearest, most=1, length=2), scenarios=2)
