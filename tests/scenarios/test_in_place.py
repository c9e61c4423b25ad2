"""A policy that is called in place plays just as it does in a batch, and under the same checks."""

import gymnasium
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary

import sojourn
from examples import dispatch
from examples.criss_cross import criss_cross, threshold_rule
from sojourn.core.actor import Actor, Requests
from sojourn.core.errors import ContractError
from sojourn.core.nested import leaves, take
from sojourn.core.transitions import Transitions
from sojourn.policy.actor_critic import ActorCritic, ScoringActorCritic
from sojourn.policy.joint import JointNetwork
from sojourn.policy.network import NetworkSpec
from sojourn.policy.q_network import QNetwork, ScoringQNetwork
from sojourn.policy.searched import LinearNetwork, SearchNetwork, perturbations
from sojourn.scenarios.jobs import ScenarioJob
from sojourn.scenarios.pool import ScenarioPool
from sojourn.sources.factory import EnvFactory
from sojourn.sources.simpy import Simulation
from sojourn.spaces.actors import RuleActor
from sojourn.spaces.packed import Columns
from sojourn.spaces.singly import row_answer
from tests.support.choices import Nearest, nearest

ROW, SETS = Box(-np.inf, np.inf, (5,)), sojourn.Candidates(3, context=2)


def network_of(kind, observation_space, action_space, rng):
    hidden = [] if kind is LinearNetwork else [9]
    network = kind(NetworkSpec(observation_space, action_space, hidden, rng))
    network.head.vector[:] = rng.standard_normal(len(network.head.vector))
    return network


@pytest.mark.parametrize(
    ("kind", "seen", "actions"),
    [
        *(
            (kind, ROW, Discrete(6))
            for kind in (ActorCritic, JointNetwork, QNetwork, LinearNetwork)
        ),
        *((kind, ROW, Box(-1, 30, (2, 2))) for kind in (SearchNetwork, LinearNetwork)),
        (ActorCritic, ROW, Discrete(4, start=-1)),
        (JointNetwork, Box(0, 9, (2, 2), int), MultiBinary(3)),
        (SearchNetwork, Dict(a=ROW, b=Discrete(3)), Dict(c=Discrete(2), d=Box(0, 1, (1,)))),
        *((kind, SETS, SETS.action_space) for kind in (ScoringActorCritic, ScoringQNetwork)),
    ],
)
def test_one_row_gets_what_it_would_in_a_batch(kind, seen, actions):
    rng, columns = np.random.default_rng(0), Columns(seen, actions)
    network = network_of(kind, seen, actions, rng)
    seen.seed(0)
    given, masks = [], []
    for _ in range(150):
        obs = seen.sample() if seen is not ROW else 10 * rng.standard_t(2, 5)
        if seen is SETS:
            obs = {
                "candidates": rng.normal(size=(rng.integers(1, 40), 3)),
                "context": rng.random(2),
            }
        width = len(obs["candidates"]) if seen is SETS else getattr(actions, "n", 0)
        has_mask = isinstance(actions, Discrete) and rng.random() < 0.7
        mask = (
            (rng.random(width) < 0.4) | (np.arange(width) == rng.integers(width))
            if has_mask
            else None
        )
        given.append(columns.obs.read(obs))
        masks.append(columns.masks.read(mask))
    network.observe(columns.obs.stack(given[:10]))
    batch = Requests(columns.obs.stack(given), columns.masks.stack(masks), np.arange(150), None)
    expected, answer = network.act(batch, None)[0], row_answer(network, columns)
    assert all(len(np.unique(leaf)) > 1 for leaf in leaves(expected))
    for row in [*range(150), *range(150)]:  # the second time, from memory
        np.testing.assert_equal(answer(given[row], masks[row]), take(expected, row))


class InBatches(Actor):
    def __init__(self, actor):
        self.act = actor.act


def actor_for(name, player):
    spaces, rng = (player.observation_space, player.action_space), np.random.default_rng(1)
    if name == "members":
        network = network_of(SearchNetwork, *spaces, rng)
        return perturbations(network, rng.standard_normal((3, len(network.vector)))).together
    return (
        network_of(SearchNetwork, *spaces, rng) if name == "network" else RuleActor(name, spaces[1])
    )


@pytest.mark.parametrize("window", [{}, {"warmup": 5, "until": 17.5}], ids=str)
@pytest.mark.parametrize(
    ("env", "options", "policy"),
    [
        (criss_cross, {"horizon": 200}, threshold_rule),
        (criss_cross, {"horizon": 200}, "members"),
        (dispatch.dispatch, {}, dispatch.nearest_first),
        ("Pendulum-v1", {}, "network"),
        (Nearest, {"env_args": {"masked": True}}, nearest),
    ],
)
def test_outcomes_and_decisions_are_those_of_copies_side_by_side(env, options, policy, window):
    def play(actor):
        members, seen = 3 if policy == "members" else 1, []
        job = ScenarioJob(actor, range(6), members=members, by_episodes=True, **window)
        (outcomes,) = pool.play([job])
        pool.play([job], watch=lambda watched: seen.append(watched))
        batch = Transitions.concatenate([each.batch for each in seen])
        starts = np.concatenate([each.start for each in seen])
        rows = np.lexsort([batch.stream, starts])
        return pool.local.plays_singly(job), outcomes, batch[rows[np.sort(starts) < job.until]]

    with ScenarioPool(EnvFactory(env, **options), 0.97, copies=6) as pool:
        actor = actor_for(policy, pool.local)
        (is_in_place, ours, batch), (also, theirs, expected) = map(play, [actor, InBatches(actor)])
    assert (is_in_place, also) == (True, False)
    for a, b in zip(ours, theirs, strict=True):
        assert a.figures() == pytest.approx(b.figures(), nan_ok=True)
        assert a.by_episodes[1:4] == pytest.approx(b.by_episodes[1:4])
    assert len(batch) > 50
    for column in ("stream", "action", "reward", "discounted_reward", "duration", "terminated"):
        np.testing.assert_allclose(getattr(batch, column), getattr(expected, column))
    np.testing.assert_equal(*([list(x) for x in leaves(b.obs)] for b in (batch, expected)))


FAULTS = {
    "holds NaN": ([np.nan], None, 1),
    "all false": ([0], [False, False], 1),
    "the clock never moves on": ([0], None, 0),
}


@pytest.mark.parametrize("policy", [lambda obs, mask: 0, "random"])
@pytest.mark.parametrize("fault", FAULTS)
@pytest.mark.parametrize("kind", ["simpy", "gymnasium"])
def test_a_late_breach_of_the_contract_is_named(kind, fault, policy):
    def states():
        yield from [([0], None, 1)] * 3000
        while True:
            yield FAULTS[fault]

    def desk(sim, agent):
        for obs, mask, duration in states():
            yield agent.decide(obs, mask)
            yield sim.timeout(duration)

    class Desk(gymnasium.Env):
        observation_space, action_space = Box(0, 1, (1,)), Discrete(2)

        def reset(self, *, seed=None, options=None):
            self.states = states()
            return [0], {}

        def step(self, action):
            obs, mask, duration = next(self.states)
            return obs, 0, False, False, {"action_mask": mask, "duration": duration}

    def build(sim, agents, rng):
        sim.process(desk(sim, agents["desk"]))

    env = Simulation(build, Box(0, 1, (1,)), Discrete(2), 1) if kind == "simpy" else Desk
    with pytest.raises(ContractError, match=fault):
        sojourn.compare(env, {"it": policy}, scenarios=1, horizon=3100)
