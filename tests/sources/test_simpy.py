import itertools
import math
import shutil
import subprocess
import sys
import warnings
from pathlib import Path

import numpy as np
import pytest
import simpy
from gymnasium.spaces import Box, Dict, Discrete
from gymnasium.utils.env_checker import check_env
from hypothesis import given, settings
from hypothesis import strategies as st

import sojourn
from examples import dispatch
from examples.workshop_simpy import workshop
from sojourn import SojournError, SojournWarning
from sojourn.sources.factory import EnvFactory
from sojourn.sources.simpy import Simulation
from tests.support.collecting import collect
from tests.support.problems import WORKSHOP
from tests.support.simulations import every, model

EXAMPLES = Path(__file__).parents[2] / "examples"


class Busy:
    """Agents that come and go, share a crane, and write down all that happens to them."""

    def __init__(self, whole_times):
        self.whole_times, self.ids, self.log = whole_times, itertools.count(), {}

    def build(self, sim, agents, rng):
        crane = simpy.Resource(sim)

        def pause():
            return sim.timeout(rng.integers(3) if self.whole_times else rng.exponential())

        def worker(agent):
            rate, last = 0.0, None
            while sim.now < 100 and rng.random() < 0.9:
                mask, number = rng.permutation([True, False, rng.random() < 0.5]), next(self.ids)
                if last:
                    last["next"] = number
                last = self.log[number] = {"start": sim.now, "mask": mask, "paid": [], "next": None}
                last["action"] = yield agent.decide([number], mask)
                last["end"] = sim.now
                with crane.request() as turn:
                    for wait in (lambda: turn, pause, pause):
                        yield wait()
                        last["paid"].append((last["end"], sim.now, rate * (sim.now - last["end"])))
                        last["end"], rate, amount = sim.now, rng.normal(), rng.normal()
                        agent.set_reward_rate(rate)
                        agent.reward(amount)
                        last["paid"].append((sim.now, sim.now, amount))
            agent.end()

        def hiring():
            for name in range(4):
                sim.process(worker(agents[name]))
                yield pause()

        sim.process(hiring())


@settings(max_examples=25)
@given(seed=st.integers(0, 999), copies=st.integers(1, 3), whole_times=st.booleans())
def test_transitions_match_the_simulations_own_log(seed, copies, whole_times):
    busy, gamma, horizon = Busy(whole_times), 0.9, 40
    simulation = Simulation(busy.build, Box(0, np.inf, (1,)), Discrete(3), horizon)
    with warnings.catch_warnings(action="error", category=SojournWarning):
        seen = collect(simulation, 12, gamma=gamma, copies=copies, seed=seed)

    numbers = seen.obs[:, 0].astype(int).tolist()
    assert len(set(numbers)) == len(numbers)
    for row, number in enumerate(numbers):
        entry = busy.log[number]
        worth = sum(
            amount
            * gamma ** (a - entry["start"])
            * (math.expm1((b - a) * math.log(gamma)) / ((b - a) * math.log(gamma)) if b > a else 1)
            for a, b, amount in entry["paid"]
        )
        assert entry["start"] < horizon
        assert seen.action[row] == entry["action"]
        assert seen.mask[row].tolist() == entry["mask"].tolist()
        assert seen.duration[row] == pytest.approx(entry["end"] - entry["start"])
        assert seen.reward[row] == pytest.approx(sum(p[2] for p in entry["paid"]), abs=1e-5)
        assert seen.discounted_reward[row] == pytest.approx(worth, abs=1e-5)
        assert seen.terminated[row] == (entry["next"] is None)
        assert seen.truncated[row] == (entry["next"] is not None and entry["end"] >= horizon)
        if entry["next"] is not None:
            assert seen.next_obs[row] == entry["next"]
        later = np.flatnonzero(seen.stream[row + 1 :] == seen.stream[row])
        if len(later) and not seen.ended[row]:
            assert numbers[row + 1 + later[0]] == entry["next"]
    closed = {n for n, entry in busy.log.items() if entry["next"] and entry["start"] < horizon}
    assert closed <= set(numbers)


def test_a_running_cost_is_integrated():
    def process(sim, agent):
        yield agent.decide([0])
        agent.set_reward_rate(1)
        yield sim.timeout(2)
        agent.end()

    seen = collect(model(process), 1)
    assert (*seen.reward, *seen.discounted_reward) == pytest.approx((2, 0.75 / math.log(2)))


def test_an_idle_agent_is_not_closed_when_another_ends():
    def brief(sim, agent):
        yield agent.decide([-1])
        yield sim.timeout(3)
        agent.end()

    seen = collect(model(brief, every(5), horizon=5), 2)
    assert seen.obs[:, 0].tolist() == [-1, 0]
    assert seen.duration.tolist() == [3, 5]
    assert (seen.terminated.tolist(), seen.truncated.tolist()) == ([True, False], [False, True])


def test_an_agent_may_end_and_decide_at_once():
    def process(sim, agent):
        agent.set_reward_rate(1)
        for life in itertools.count():
            yield agent.decide([life])
            yield sim.timeout(2)
            agent.end()

    seen = collect(model(process), 2)
    assert (seen.obs[:, 0].tolist(), seen.terminated.tolist()) == ([0, 1], [True, True])
    assert seen.reward.tolist() == [2, 0]  # the rate ended with the episode


def test_an_agent_ended_while_it_asks_still_gets_its_answer():
    answers = []

    def process(sim, agent):
        question = agent.decide([0])
        agent.end()
        answers.append((yield question))

    seen = collect(model(process), 1)
    assert (*seen.action, *seen.duration, *seen.terminated) == (answers[0], 0, True)


def test_reward_before_the_first_decision_is_in_the_score_alone():
    def process(sim, agent):
        agent.set_reward_rate(10)
        yield sim.timeout(3)
        yield from every(1)(sim, agent)

    seen = collect(model(process, horizon=4), 1)
    assert (*seen.reward, *seen.score) == (11, 41)


def test_an_action_at_the_horizon_runs_to_its_end_while_the_others_go_on():
    ticks = []

    def fast(sim, agent):
        while True:
            yield agent.decide([sim.now])
            ticks.append(sim.now)
            yield sim.timeout(2)

    seen = collect(model(fast, every(7, label=100), horizon=8), 2)
    assert seen.obs[:, 0].tolist() == [0, 2, 4, 100, 6, 107]
    assert seen.next_obs[seen.truncated, 0].tolist() == [8, 114]
    assert ticks == [0, 2, 4, 6, 8, 10, 12]
    # Those unrecorded decisions neither count as episodes nor hold up an evaluation.
    result = sojourn.evaluate(model(fast, every(7), horizon=8), lambda *_: 0, episodes=40)
    assert result.plain_return.mean == 1 / 2  # the slow one is paid at 7, and too late at 14


def test_an_action_that_never_ends_is_cut_with_a_warning():
    def forgetful(sim, agent):
        yield agent.decide([-1])

    with pytest.warns(SojournWarning, match="agent 'A' had neither decided nor ended") as caught:
        seen = collect(model(forgetful, every(1), horizon=5), 4)
    assert len(caught) == 1
    assert seen.duration[seen.obs[:, 0] == -1].tolist() == [10, 10]
    assert not seen.terminated.any()


def test_simultaneous_decisions_follow_the_event_order_and_see_earlier_ones():
    taken = []

    def process(label):
        def run(sim, agent):
            while True:
                yield agent.decide([len(taken)])
                taken.append(label)
                yield sim.timeout(1)

        return run

    seen = collect(model(*map(process, "xyz"), horizon=3), 3)
    assert "".join(taken[:9]) == "xyzxyzxyz"
    assert seen.obs[:, 0].tolist() == list(range(9))


def test_agents_woken_by_one_event_ask_together():
    answered = []

    def build(sim, agents, rng):
        def process(name):
            yield bell
            yield agents[name].decide([len(answered)])
            answered.append(name)
            agents[name].end()

        bell = sim.timeout(1)
        for name in "xyz":
            sim.process(process(name))

    seen = collect(Simulation(build, Box(0, 9, (1,)), Discrete(2), 10), 3)
    assert (seen.obs[:, 0].tolist(), answered) == ([0, 0, 0], ["x", "y", "z"])


def test_nested_spaces_and_a_reused_observation():
    def build(sim, agents, rng):
        def process(obs):
            while True:
                action = yield agents[0].decide(obs)
                obs["echo"][:] = action["push"]
                yield sim.timeout(1)

        sim.process(process({"echo": np.zeros(2), "kind": 1}))

    box = Box(-1, 1, (2,))
    spaces = Dict(echo=box, kind=Discrete(2)), Dict(push=box, gear=Discrete(2))
    seen = collect(Simulation(build, *spaces, 5), 2, copies=2)
    assert (seen.next_obs["echo"] == seen.action["push"]).all()


def test_a_seed_repeats_a_run_and_copies_differ():
    first, again, other = (collect(workshop, 2, copies=2, seed=seed) for seed in (0, 0, 7))
    assert first.duration.tolist() == again.duration.tolist() != other.duration.tolist()
    assert first.duration[0] != first.duration[1]


def test_workers_share_out_the_copies():
    seen = collect(f"{EXAMPLES}/dispatch.py:dispatch", 8, copies=2, workers=2)
    for stream in np.unique(seen.stream[seen.truncated]):
        own = seen[seen.stream == stream]
        assert own.duration[: own.truncated.argmax() + 1].sum() >= dispatch.SHIFT


def test_the_horizon_can_be_overridden_but_no_period_applies():
    assert len(collect(EnvFactory(model(every(1)), horizon=3), 1)) == 3
    with pytest.raises(SojournError, match="decision_period applies to a single Gymnasium env"):
        EnvFactory(workshop, decision_period=2).open(1)
    with pytest.raises(SojournError, match="is built already"):
        EnvFactory(workshop, env_args={"machines": 2}).open(1)


def test_the_optimal_policy_is_worth_its_exact_value():
    optimal = WORKSHOP.optimum()
    result = sojourn.evaluate(workshop, lambda obs, mask: optimal[obs.argmax()], episodes=30)
    assert result.gamma == WORKSHOP.gamma
    assert result.discounted_return.low < 45.023 < result.discounted_return.high


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(3))
def test_the_workshop_trains_to_its_optimum(seed):
    run = sojourn.train(workshop, algo="ppo", seed=seed, decisions=60_000, envs=32, keep="none")
    assert WORKSHOP.actions_of(run.policy()) == WORKSHOP.optimum() == (0, 0, 0, 2, 2)


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_as_a_gymnasium_env_it_gives_the_same_decisions():
    check_env(workshop.as_env(), skip_render_check=True)
    direct, wrapped = (collect(env, 3, gamma=0.9) for env in (workshop, workshop.as_env))
    for column in ("obs", "mask", "duration", "reward", "discounted_reward", "truncated"):
        assert (getattr(direct, column) == getattr(wrapped, column)).all()
    assert workshop.as_env().metadata["gamma"] == WORKSHOP.gamma


def test_a_gymnasium_env_terminates_and_needs_a_reset():
    def process(sim, agent):
        while True:
            yield agent.decide([0])
            yield sim.timeout(2)
            agent.reward(5)
            agent.end()

    env = model(process).as_env()
    for _ in range(2):
        env.reset()
        assert env.step(0)[1:] == (5, True, False, {"duration": 2, "reward_events": [(2, 2, 5)]})
        with pytest.raises(SojournError, match=r"call reset\(\)"):
            env.step(0)


def test_a_gymnasium_env_has_one_agent():
    with pytest.raises(SojournError, match="this simulation has 'A' and 'B'"):
        model(every(1), every(1)).as_env().reset()


def test_the_dispatch_example_keeps_the_contract(cli):
    shutil.copy(EXAMPLES / "dispatch.py", ".")
    result = cli("check", "dispatch.py:dispatch", "--decisions", 500)
    assert (result.code, result.err) == (0, "")
    assert "warning" not in result.out


@pytest.mark.slow
def test_ppo_beats_the_standard_dispatch_rules():
    learned = sojourn.train(
        dispatch.dispatch, algo="ppo", decisions=120_000, envs=64, keep="none"
    ).policy()
    ours, *rules = (
        sojourn.evaluate(dispatch.dispatch, policy, episodes=200).reward_rate
        for policy in (learned, dispatch.first_come_first_served, dispatch.nearest_first)
    )
    assert ours.low > max(rule.high for rule in rules)


def test_other_simulators_load_only_when_used():
    code = (
        "import sys; from sojourn.sources.factory import EnvFactory; "
        "EnvFactory('CartPole-v1').open(1); "
        "print(*sys.modules.keys() & {'simpy', 'pettingzoo', 'mlagents_envs', 'grpc'})"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == ""
