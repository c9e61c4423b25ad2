import json
import math
import shutil
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete
from gymnasium.vector import AutoresetMode, SyncVectorEnv

import sojourn
from sojourn import SojournError, SojournWarning
from sojourn.sources.simpy import Simulation
from tests.support.collecting import collect
from tests.support.compared import FAST, RATES, SLOW, TEAM, mm1
from tests.support.envs import Scripted
from tests.support.games import Rounds
from tests.support.processes import sql


def wait_in_theory(rate):
    return 1 / rate / (rate - 1)


def test_the_kpis_of_an_mm1_queue_match_theory():
    result = sojourn.compare(
        mm1(600), {"slow": SLOW, "fast": FAST}, scenarios=40, warmup=30, measure="wait"
    )
    for name, rate in zip(result.policies, RATES, strict=True):
        for kpi, exact in [("wait", wait_in_theory(rate)), ("present", 1 / (rate - 1))]:
            mean, _, high = result.mean(name, kpi)
            assert abs(mean - exact) < 1.5 * (high - mean) < 0.15 * exact
    np.testing.assert_allclose(result.table["reward_rate"], -result.table["present"])
    assert result.verdict.startswith("fast is ahead of slow in wait (lower is better), by 0.2")
    assert result.notes == []


@pytest.mark.guard
def test_the_paired_interval_covers_the_true_difference_as_often_as_it_says():
    covered, exact = 0, 1 / (RATES[0] - 1) - 1 / (RATES[1] - 1)
    for seed in range(200):
        result = sojourn.compare(
            mm1(130), {"a": SLOW, "b": FAST}, scenarios=30, warmup=30, seed=seed
        )
        _, low, high = result.difference("a", "b", "present")
        covered += low < exact < high
    print(f"covered in {covered} of 200")
    assert 0.92 <= covered / 200 <= 0.98


def test_separate_streams_are_advised_when_pairing_gains_little():
    (note,) = sojourn.compare(mm1(300, streams=1), {"a": SLOW, "b": FAST}, scenarios=40).notes
    assert "separate random streams" in note


def test_every_agent_learns_from_the_teams_pay_and_totals_count_it_once():
    seen = collect(TEAM, 3)
    assert seen.reward.tolist() == [-1] * 3 + [9] * 3 + [-1] * 6
    assert seen.discounted_reward[3] == pytest.approx(10 / 2 + 1 / 4 - 0.75 / math.log(2))
    (row,) = sojourn.compare(TEAM, {"a": SLOW}, scenarios=1).table.itertuples()
    assert (row.plain_return, row.reward_rate, row.wait, row.queue) == (
        9 + 10 - 8,
        11 / 8,
        35,
        18 / 8,
    )
    lumps = 10 / 8 + 3 * sum(0.5**time for time in (2, 4, 6))
    assert row.discounted_return == pytest.approx(lumps - (1 - 0.5**8) / math.log(2))
    assert sojourn.evaluate(TEAM, SLOW, episodes=2).plain_return.mean == 3 + 10 - 8


def test_a_warm_up_leaves_out_the_start():
    (row,) = sojourn.compare(TEAM, {"a": SLOW}, scenarios=1, warmup=2.5).table.itertuples()
    assert (row.plain_return, row.wait, row.queue) == (6 + 10 - 5.5, 2.5, 18 / 5.5)
    steps = [{"duration": 2, "reward": r, "kpis": {"wait": r}} for r in (100, 3, 5)]
    env = partial(Scripted, *steps, gamma=0.5)
    (row,) = sojourn.compare(env, {"a": SLOW}, scenarios=1, warmup=2, horizon=6).table.itertuples()
    assert (row.plain_return, row.discounted_return, row.reward_rate, row.wait) == (8, 4.25, 2, 4)
    with pytest.raises(SojournError, match="leaves nothing"):
        sojourn.compare(TEAM, {"a": SLOW}, warmup=8)


def reporting():
    return Scripted({"kpis": {"wait": 1}}, {"kpis": {"wait": 2.5, "score": 7}}, {"truncated": True})


@pytest.mark.parametrize(
    "env",
    [
        reporting,
        lambda: sojourn.DecisionRequester(reporting(), period=3),
        *(partial(SyncVectorEnv, [reporting] * 2, autoreset_mode=mode) for mode in AutoresetMode),
        partial(Rounds, {"kpis": {"wait": 1.75, "score": 7}}, a=[0, 1, 2], b=[0, 2]),
    ],
)
def test_kpis_from_info_are_recorded_for_each_episode_and_compared(env):
    expected = {"score (KPI)": 7, "wait": 1.75}
    episodes = sojourn.train(env, decisions=100, envs=2).episodes()
    assert episodes[list(expected)].drop_duplicates().to_dict("records") == [expected]
    table = sojourn.compare(env, {"a": SLOW}, scenarios=3).table
    assert table[list(expected)].to_dict("records") == [expected] * 3


def test_kpis_and_names_appear_in_sql_show_and_plot(cli):
    run = sojourn.train(mm1(20), decisions=48, out="run.db")
    waits = run.episodes()["wait"]
    assert sql("run.db", "SELECT count(*), avg(value) FROM kpis WHERE name = 'wait'") == [
        (48, pytest.approx(waits.mean()))
    ]
    shown = cli("show", "run.db").out
    assert (f"wait {waits.mean():.4g}" in shown, "slow, fast" in shown) == (True, True)
    assert run.plot(y="wait").axes[0].lines[0].get_ydata()[-1] == pytest.approx(
        waits.tail(5).mean()
    )
    assert "did you mean 'wait'" in cli("plot", "run.db", "--y", "wiat", "--out", "a.png").error


def test_a_kpi_that_is_nan_or_missing_is_said_to_be_so_and_never_counts_as_0():
    def build(sim, agents, rng):
        def process():
            yield agents[0].decide([0])
            if (luck := rng.random()) < 0.7:
                agents.record("late", math.nan if luck < 0.2 else 5)
            agents[0].end()

        sim.process(process())

    model = Simulation(build, Box(0, 1, (1,)), Discrete(2), 1)
    result = sojourn.compare(model, {"a": SLOW, "b": FAST})
    assert (result.mean("a", "late").mean, result.difference("a", "b", "late").mean) == (5, 0)
    never, undefined = (
        int(note.split(" in ")[1].split()[0])
        for note in result.notes
        if "late" in note and "under a" in note
    )
    assert never + undefined == result.table.loc["a", "late"].isna().sum()
    assert (never, undefined) == (pytest.approx(30, abs=12), pytest.approx(20, abs=12))
    assert "late was never recorded" in str(result)
    with pytest.warns(SojournWarning, match="'late' is NaN or was never recorded"):
        assert sojourn.evaluate(model, SLOW).kpis["late"].mean == 5
    assert sojourn.train(model, decisions=200).episodes()["late"].mean() == 5


@pytest.mark.parametrize(
    ("act", "fault"),
    [
        (lambda: 1 / 0, "raised ZeroDivisionError: .*test_compare.py"),
        (lambda: 0, "chose the action 0, which the mask forbids"),
        (lambda: "go", "gave 'go'"),
    ],
)
@pytest.mark.parametrize("workers", [0, pytest.param(2, marks=pytest.mark.slow)])
def test_a_rule_that_fails_is_named_with_the_scenario(act, fault, workers):
    def build(sim, agents, rng):
        def process():
            yield agents[0].decide([luck], [False, True])
            agents[0].end()

        luck = np.float32(rng.random())
        agents.record("luck", luck)
        sim.process(process())

    model = Simulation(build, Box(0, 1, (1,)), Discrete(2), 1)
    luck = sojourn.compare(model, {"a": FAST}).table["luck"].to_numpy()
    rules = {"sound": FAST, "mine": lambda obs, mask: act() if obs[0] == luck[37] else 1}
    with pytest.raises(SojournError, match=f"'mine', in scenario 37, {fault}"):
        sojourn.compare(model, rules, workers=workers)


def test_evaluate_lets_a_rules_own_error_through():
    with pytest.raises(ZeroDivisionError, match="in scenario 0"):
        sojourn.evaluate(TEAM, lambda obs, mask: 1 / 0)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"policies": [SLOW]}, "policies must be a dict"),
        ({"policies": {"a": 3}}, "policy must be callable"),
        ({"measure": "wiat"}, "did you mean 'wait'"),
        ({"scenarios": 10**9}, "at most"),
        ({"warmup": -1}, "warmup must be"),
        ({"opponent": SLOW}, "needs a PettingZoo game"),
        ({"workers": 2, "cluster": "local:2"}, "not both"),
    ],
)
def test_bad_arguments_are_named(arguments, message):
    with pytest.raises(SojournError, match=message):
        sojourn.compare(TEAM, **{"policies": {"a": SLOW}, "scenarios": 2} | arguments)


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda agents: agents.record("wait", "long"), "must be one number"),
        (lambda agents: agents.record(3, 1), "name must be a text"),
        (lambda agents: agents.reward(math.inf), "the team at time 0: the reward must be"),
        (lambda agents: [agents.record("a", 1), agents.set_level("a", 1)], "use two names"),
        (lambda agents: [agents.record(f"job {i}", 1) for i in range(999)], "over 200 KPIs"),
    ],
)
def test_mistakes_with_kpis_are_named(mistake, message):
    with pytest.raises(SojournError, match=message):
        collect(Simulation(lambda sim, agents, rng: mistake(agents), Box(0, 1), Discrete(2), 1), 1)


def test_the_command_takes_runs_and_rules(cli):
    shutil.copy(Path(__file__).parents[2] / "examples/courier.py", ".")
    Path("rules.py").write_text(
        "def all(obs, mask): return 1\ndef picky(obs, mask): return obs[1] / obs[0] > 0.35"
    )
    sojourn.train("courier.py:Courier", decisions=9, out="run.db", horizon=200, half_life=9)
    command = [
        "compare",
        "courier.py:Courier",
        "rules.py:all",
        "<b>=rules.py:picky",
        "run.db",
        "random",
    ]
    data = json.loads(cli(*command, "--json").out)
    assert (list(data["means"]), data["ranking"][0]) == (["all", "<b>", "run", "random"], "<b>")
    assert data["gamma"] == pytest.approx(0.5 ** (1 / 9))
    gap = data["differences"][0]["a_less_b"]["score"]
    assert gap["mean"] == pytest.approx(
        data["means"]["all"]["score"]["mean"] - data["means"]["<b>"]["score"]["mean"]
    )
    assert "<b> is ahead of" in cli(*command).out
    assert "too close to call" in cli(*command[:2], "rules.py:all", "random", "--scenarios", 2).out
    assert "given twice" in cli(*command, "random").error
