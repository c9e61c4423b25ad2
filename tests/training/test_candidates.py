"""Training on candidate sets, and what the rest of Sojourn makes of such a run."""

import json
from functools import partial
from pathlib import Path

import numpy as np
import pytest

import sojourn
from examples import dispatch, shop, shop_plain
from sojourn.scenarios.jobs import scenario_seeds
from tests.support.choices import Nearest, nearest

MASKED = partial(Nearest, masked=True)
slow = partial(pytest.param, marks=pytest.mark.slow)


def share_right(policy, env=MASKED):
    return sojourn.evaluate(env, policy, episodes=20).score.mean / 20


@pytest.mark.parametrize(("algo", "decisions"), [("ppo", 20_000), slow("dqn", 12_000)])
def test_it_learns_the_best_row_and_takes_far_larger_sets(algo, decisions):
    policy = sojourn.train(MASKED, algo=algo, decisions=decisions, out="run.db").policy()
    assert share_right(policy) > 0.85
    rows = np.random.default_rng(0).uniform(-1, 1, (5000, 2)) * [1, 1024]
    assert abs(rows[policy({"candidates": rows, "context": [0.3]}), 0] - 0.3) < 0.2


@pytest.mark.slow
def test_a_search_learns_it_with_the_same_result_over_workers():
    def longest_first(workers):
        options = {"decisions": 8000, "pairs": 4, "workers": workers, "out": f"{workers}.db"}
        return sojourn.train(partial(Nearest, masked=True, target=1), algo="search", **options)

    policy = longest_first(0).policy()
    assert share_right(policy, partial(Nearest, masked=True, target=1)) > 0.75
    np.testing.assert_array_equal(longest_first(2).policy().actor.vector, policy.actor.vector)


@pytest.mark.filterwarnings("ignore:Training lost")
@pytest.mark.parametrize("algo", [slow("ppo"), slow("dqn"), "search"])
def test_init_imitates_a_rule(algo):
    run = sojourn.train(MASKED, algo=algo, init=nearest, against=nearest, decisions=24_000)
    assert share_right(run.policy("best")) > 0.85


@pytest.mark.parametrize("algo", ["ppo", "dqn", "search", "auto"])
def test_a_run_resumes_and_the_commands_read_it(algo, cli):
    first = sojourn.train(MASKED, algo=algo, decisions=1500, out="run.db").policy()
    run = sojourn.train(MASKED, out="run.db", resume=True, decisions=3000)
    before, after = (each.actor.weights() for each in (first, run.policy()))
    assert any((before[name] != after[name]).any() for name in before)
    plays_scenarios = algo in ("search", "auto")  # whose single decisions are only sampled
    assert run.reader.totals().decisions >= (2800 if plays_scenarios else 3000)
    assert len(run.transitions()) >= (500 if plays_scenarios else 3000)
    assert "Candidates(2, context=1)" in cli("show", "run.db").out


def test_what_needs_one_size_says_so_in_one_line(cli):
    sojourn.train(Nearest, decisions=100, rollout=64, out="run.db")
    commands = [("export", "run.db", "--to", kind) for kind in ("csv", "parquet", "minari")]
    commands += [("fit", "run.db"), ("train", "sojourn/JobShop-v0", "--decision-period", 2)]
    for command in commands:
        assert "cannot take candidate sets" in cli(*command).error


@pytest.mark.slow
@pytest.mark.parametrize("options", [{"workers": 2}, {"cluster": "local:1"}], ids=str)
def test_a_simpy_model_trains_in_other_processes(options):
    run = sojourn.train(f"{dispatch.__file__}:fleet", decisions=3000, **options)
    seen = run.transitions()
    sizes = np.array(list(map(len, seen.obs["candidates"])))
    assert (seen.action < sizes).all()
    assert len(set(sizes)) > 3


def test_the_example_changes_only_the_marked_lines_and_not_the_shop():
    plain, ours = (
        Path(each.__file__).read_text().split('"""', 2)[2] for each in (shop_plain, shop)
    )
    changed = [line for line in ours.splitlines() if line not in plain.splitlines()]
    assert changed == [line for line in ours.splitlines() if line.endswith("# Sojourn")]
    rng = np.random.default_rng(scenario_seeds(0, range(1))[0])
    table = sojourn.compare(shop.shop(horizon=900), {"atc": shop.atc}, scenarios=1).table
    expected = shop_plain.mean_tardiness(shop_plain.atc, rng, horizon=900)
    assert table["tardiness"].item() == pytest.approx(expected)
    assert expected > 0


def test_a_rule_earns_the_same_in_both_forms_of_the_fleet():
    rules = {"nearest": dispatch.nearest_first}
    ours, padded = (
        sojourn.compare(env, rules, scenarios=2).table
        for env in (dispatch.fleet, dispatch.dispatch)
    )
    assert ours["score"].tolist() == padded["score"].tolist()


def test_a_search_with_several_agents_ends_when_no_generation_fits_and_has_not_stopped_early(cli):
    result = cli(
        "train", f"{shop.__file__}:shop", "--algo", "search", "--decisions", 3000, "--json"
    )
    summary = json.loads(result.out)
    assert not summary["stopped_early"]
    assert 2500 < summary["decisions"] < 3050
