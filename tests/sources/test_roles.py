from pathlib import Path

import numpy as np
import pytest
from gymnasium import spaces
from mpe2 import simple_adversary_v3

import sojourn
from examples import port
from examples.nim import Nim
from sojourn import SojournError
from sojourn.scenarios.jobs import scenario_seeds
from sojourn.sources.factory import EnvFactory
from sojourn.sources.simpy import Simulation
from tests.support.collecting import collect
from tests.support.port import best_rate, rate_of

EXAMPLES = Path(port.__file__).parent
PORT, NEVER_BOX = f"{EXAMPLES}/port.py:port", f"{EXAMPLES}/port.py:never_box"
ONE, TWO, THREE = map(spaces.Discrete, (1, 2, 3))


@pytest.mark.parametrize(
    "options",
    [
        {"decisions": 30_000},
        {"decisions": 15_000, "algo": "dqn"},
        {"decisions": 100_000, "algo": "search"},
        {"decisions": 30_000, "half_life": 50, "algo": "ppo"},
    ],
    ids=str,
)
@pytest.mark.guard
def test_two_roles_reach_the_joint_optimum(options):
    run = sojourn.train(port.port, **options)
    assert rate_of(run.policy(role="crane"), run.policy(role="truck")) == best_rate()


def test_a_role_learns_its_best_answer_to_a_fixed_one(cli):
    fixed = ["--fixed", f"crane={NEVER_BOX}"]
    trained = cli("train", PORT, *fixed, "--decisions", 15_000, "--out", "run.db")
    run = sojourn.open_run("run.db")
    assert rate_of(lambda _: 0, run.policy()) == best_rate([(0, 0)]) < best_rate()
    assert (run.roles, run.action_space) == (["truck"], THREE)
    assert not run.transitions().obs[:, 1].any()
    assert (
        "no policy for the role 'crane'"
        in cli("export", "run.db", "--to=onnx", "--role=crane").error
    )
    assert fixed[1] in trained.out
    assert "runs no code that a file names" in cli("evaluate", "run.db", "--env", PORT).error
    assert cli("evaluate", "run.db", "--env", PORT, *fixed, "--episodes", 2).code == 0


def two_clocks(sim, agents, rng):
    """The ant ends at once and again, so that its streams pass to the bee."""

    def ant(agent):
        while True:
            choice = yield agent.decide(1, [False, True, True])
            yield sim.timeout(1)
            agent.reward(choice)
            agent.end()

    def bee(agent):
        while True:
            (speed,) = yield agent.decide([sim.now + 5])
            yield sim.timeout(3)
            agent.reward(float(speed))
            agent.end()

    sim.process(ant(agents.role("ant")["a"]))
    sim.process(bee(agents.role("bee")["a"]))


def garden():
    observations = {"ant": TWO, "bee": spaces.Box(5, 99, (1,))}
    return Simulation(two_clocks, observations, {"ant": THREE, "bee": spaces.Box(7, 8, (1,))}, 30)


@pytest.mark.parametrize("workers", [0, 2])
def test_each_role_has_its_own_observations_actions_masks_and_clock(workers):
    seen = collect(garden, 200, copies=2, workers=workers)
    ants, bees = (seen[seen.obs["role"] == index] for index in range(2))
    assert (set(ants.duration), set(bees.duration)) == ({1}, {3})
    assert ants.reward.tolist() == ants.action["ant"].tolist()
    assert set(ants.reward) == {1, 2}
    assert bees.reward.tolist() == bees.action["bee"][:, 0].tolist()
    assert set(bees.obs["obs"]["bee"][:, 0]) == set(range(5, 35, 3))
    assert [each["bee score"] for each in bees.kpis] == bees.reward.tolist()
    assert sojourn.check(garden).ok


@pytest.mark.guard
def test_compare_takes_a_policy_for_each_role_and_counts_the_team_once():
    run = sojourn.train(port.port, algo="ppo", decisions=30_000)
    mixed = {"crane": port.never_box, "truck": run}
    policies = {"run": run, "rules": port.rules, "mixed": mixed, "random": "random"}
    result = sojourn.compare(port.port, policies, scenarios=30)
    rates = result.table["reward_rate"].groupby("policy").mean()
    assert rates["run"] == pytest.approx(best_rate(), rel=0.02)
    assert rates["rules"] == pytest.approx(rate_of(lambda _: 0, lambda x: 2 - 2 * x[0]), rel=0.04)
    assert "crane: boxed" in {action.label for action in result.timelines["run"]}

    held = sojourn.compare(port.port, {"mixed": run}, scenarios=30, fixed={"crane": port.never_box})
    assert held.table["reward_rate"].tolist() == result.table.loc["mixed", "reward_rate"].tolist()


@pytest.mark.guard
def test_one_role_of_a_run_can_be_explained():
    run = sojourn.train(port.port, algo="ppo", decisions=30_000)
    with pytest.raises(SojournError, match="explain takes one role at a time"):
        sojourn.explain(run)
    with pytest.raises(SojournError, match="did you mean 'crane'"):
        sojourn.explain(run, role="crame")
    for which in ({"fixed": {"truck": run}}, {"role": "crane"}):
        rule = sojourn.explain(run, **which, scenarios=10).rule
        assert [rule(0, None), rule(1, None)] == [0, 1]


def test_roles_start_from_their_rules_and_are_judged_against_them():
    run = sojourn.train(port.port, init=port.rules, against={"rules": port.rules}, decisions=600)
    assert [run.policy(role="truck")([is_fragile, 0]) for is_fragile in (0, 1)] == [2, 0]
    assert "fresh scenarios" in run.verdict


@pytest.mark.guard
def test_auto_races_teams():
    run = sojourn.train(port.port, algo="auto", decisions=40_000)
    assert set(run.reader.header().race.figures) >= {"ppo", "dqn", "nac", "search", "linear"}
    assert rate_of(run.policy(role="crane"), run.policy(role="truck")) == best_rate()


def test_asking_for_the_policy_of_several_roles_lists_them(cli):
    run = sojourn.train(port.port, decisions=100, out="run.db")
    with pytest.raises(SojournError, match="each of the roles crane, truck; name one"):
        run.policy()
    assert "roles crane, truck" in cli("export", "run.db", "--to", "onnx").error
    assert "several roles" in cli("fit", "run.db").error
    Path("log.csv").write_text("a,b\n1,2\n")
    assert "several roles" in cli("recommend", "run.db", "log.csv").error
    assert run.policy(role="truck").names.actions == list(port.ROADS)


def test_a_role_that_never_learned_is_named():
    with pytest.warns(sojourn.SojournWarning, match="the role 'bee' decided too seldom"):
        sojourn.train(garden, decisions=1600)


@pytest.mark.guard
def test_a_role_among_candidates_learns_beside_another_or_a_fixed_one():
    def build(sim, agents, rng):
        def work():
            while True:
                assert (yield agents.role("gate")[0].decide(0, [False, True])) == 1
                rows = rng.random((3, 1))
                agents.reward(rows[(yield agents.role("picker")[0].choose(rows)), 0])
                yield sim.timeout(1)

        sim.process(work())

    jobs = sojourn.Candidates(1)
    env = Simulation(
        build, {"gate": ONE, "picker": jobs}, {"gate": TWO, "picker": jobs.action_space}, 9
    )
    both = sojourn.train(env, decisions=8000, gamma=0.5)
    assert both.policy(role="picker")({"candidates": [[0.2], [0.9], [0.4]]}) == 1
    run = sojourn.train(env, fixed={"gate": "random"}, decisions=5000, gamma=0.5)
    assert run.policy()({"candidates": [[0.2], [0.9], [0.4]]}) == 1
    assert len(collect(EnvFactory(env, fixed={"picker": "random"}), 1)) == 9


def test_simple_adversary_trains_unchanged():
    run = sojourn.train(simple_adversary_v3.parallel_env, decisions=3300, envs=4)
    assert run.roles == ["adversary", "agent"]
    assert [run.policy(role=role).observation_space.shape for role in run.roles] == [(8,), (10,)]
    assert {"adversary loss", "agent loss"} < set(run.metrics())
    episodes = run.episodes()
    assert episodes["adversary score"].fillna(episodes["agent score"]).tolist() == pytest.approx(
        episodes["score"].tolist()
    )


def test_totals_by_role_are_those_of_pettingzoos_own_loop():
    env, expected = simple_adversary_v3.parallel_env(), {"adversary": 0, "agent": 0}
    rules = {"adversary": lambda obs, mask: 1, "agent": lambda obs, mask: int(obs[0] > 0) + 3}
    observations, _ = env.reset(seed=scenario_seeds(0, range(1))[0])
    while env.agents:
        actions = {name: rules[name[:-2]](obs, None) for name, obs in observations.items()}
        observations, rewards, *_ = env.step(actions)
        for role in expected:
            expected[role] += rewards[f"{role}_0"]
    table = sojourn.compare(simple_adversary_v3.env, {"rules": rules}, scenarios=1).table
    assert {role: table[f"{role} score"].item() for role in expected} == pytest.approx(expected)


def test_the_user_can_name_the_roles_of_agents_that_are_alike(cli):
    nim, (first, second) = f"{EXAMPLES}/nim.py:Nim", Nim().possible_agents
    roles = ["--roles", f"opener={first}", "--roles", f"answerer={second[:-1]}*"]
    assert cli("train", nim, *roles, "--decisions", 100, "--out", "run.db").code == 0
    assert sojourn.open_run("run.db").roles == ["opener", "answerer"]
    assert "answerer score" in cli("evaluate", "run.db", "--env", nim, "--episodes", 2).out


def uses(pick):
    return lambda sim, agents, rng: pick(agents)


BY_ROLE = {"a": TWO, "b": THREE}


@pytest.mark.parametrize(
    ("make", "options", "message"),
    [
        (lambda: Simulation(print, BY_ROLE, {"a": TWO}, 9), {}, r"but action_space \['a'\]"),
        (lambda: Simulation(print, {}, TWO, 9), {}, "need a name for each role"),
        (lambda: Simulation(uses(lambda x: x[0]), BY_ROLE, TWO, 9), {}, "has the roles a, b, so"),
        (lambda: Simulation(uses(lambda x: x.role("c")), BY_ROLE, TWO, 9), {}, "unknown role 'c'"),
        (lambda: Simulation(uses(lambda x: x.role("c")), TWO, TWO, 9), {}, "as dicts by role"),
        (port.port, {"fixed": {"crnae": "random"}}, "did you mean 'crane'"),
        (port.port, {"fixed": port.rules}, "every role is fixed"),
        (port.port, {"fixed": {"crane": 3}}, "must be a rule or a run"),
        (port.port, {"fixed": {"crane": lambda obs, mask: 7}}, "rule of the role 'crane' chose"),
        (port.port, {"roles": {"a": "b"}}, "roles groups the agents of a PettingZoo env"),
        (port.port, {"algo": "sac"}, "sac needs continuous actions"),
        (port.port, {"init": port.never_box}, "give a policy for each, as a dict by role"),
        (port.port, {"init": {"crane": port.never_box}}, "no policy for the role 'truck'"),
        (Nim, {"fixed": {"a": "random"}}, "these agents have no roles"),
        (Nim, {"roles": {"a": "nobody"}}, "the role 'a' matches no agent"),
        (simple_adversary_v3.env, {"roles": {"all": "*"}}, "the role 'all' share one policy"),
        ("CartPole-v1", {"fixed": {"a": "random"}}, "fixed applies to agents with roles"),
    ],
)
def test_mistakes_are_refused_and_leave_no_run(make, options, message):
    with pytest.raises(SojournError, match=message):
        sojourn.train(make, out="run.db", **options)
    assert not Path("run.db").exists()


def test_a_recorded_observation_has_its_role_and_blanks_for_the_others():
    seen = sojourn.train(garden, decisions=200).transitions()
    assert np.all(seen.obs["obs"]["bee"][seen.obs["role"] == 0] == 5)
