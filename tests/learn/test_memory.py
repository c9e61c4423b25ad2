from contextlib import closing

import numpy as np
import onnxruntime
import pytest
import torch
from gymnasium import spaces
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import sojourn
from examples import shop
from examples.nim import Nim
from sojourn import SojournError
from sojourn.core.actor import Requests
from sojourn.core.jit import without_compiling
from sojourn.core.nested import take
from sojourn.core.objective import AverageObjective, Objective
from sojourn.core.transitions import by_stream
from sojourn.interop.onnx import export_onnx
from sojourn.lab.live_game import LiveGame
from sojourn.learn.torch.memory import ThroughTime, linear_scan
from sojourn.policy.policy import Policy
from sojourn.policy.recurrent import UNITS, RecurrentActorCritic
from sojourn.sources.collector import Collector
from sojourn.sources.factory import EnvFactory
from tests.support.hidden_state import Kiln, Stopwatch, cartpole_without_velocities
from tests.support.networks import Reference, spec_of
from tests.support.onnx_files import PATH, assert_suits_unity

OBSERVATIONS = spaces.Box(-9, 9, (2,))
ACTIONS = spaces.Tuple([spaces.Discrete(3), spaces.Box(-1, 2, (2,)), spaces.Box(0, 9, (1,), int)])
seeds = st.integers(0, 2**31)


def network_for(observations=OBSERVATIONS, actions=ACTIONS):
    network = RecurrentActorCritic(spec_of(observations, actions, [16]))
    last_weight = network.head.layers[-1][0]
    last_weight[:] = np.random.default_rng(0).normal(size=last_weight.shape)
    return network


def histories(rng, streams=4, steps=12):
    """Axis 0 is the stream, and axis 1 its decisions."""
    shape = streams, steps
    first, mask = rng.random(shape) < 0.2, rng.random((*shape, 3)) < 0.6
    first[:, 0], mask[..., 2] = True, True
    return rng.normal(size=(*shape, 2)).astype("f"), mask, first, rng.exponential(size=shape)


def actions_when_interleaved(network, history, rng):
    obs, mask, first, duration = history
    done, actions = np.zeros(len(obs), int), np.zeros((*first.shape, 4))
    while len(waiting := np.flatnonzero(done < first.shape[1])):
        due = rng.permutation(waiting)[: rng.integers(1, 5)]
        at = due, done[due]
        chosen, _ = network.act(Requests(obs[at], mask[at], due, first[at], duration[at]), None)
        actions[at], done[due] = np.column_stack(chosen), done[due] + 1
    return actions


@settings(max_examples=15)
@given(seeds)
def test_interleaving_streams_differently_changes_no_action(seed):
    rng, network = np.random.default_rng(seed), network_for()
    history = histories(rng)
    one, other = (actions_when_interleaved(network, history, rng) for _ in range(2))
    assert np.array_equal(one, other)
    assert np.take_along_axis(history[1], one[..., :1].astype(int), 2).all()


def test_the_past_counts_until_the_episode_starts_again():
    rng, network = np.random.default_rng(0), network_for()
    obs, mask, first, duration = histories(rng, 1)
    first[0, 1:] = np.arange(1, 12) == 6
    before = actions_when_interleaved(network, (obs, mask, first, duration), rng)[0]
    duration[0, 1] += 1
    after = actions_when_interleaved(network, (obs, mask, first, duration), rng)[0]
    assert np.flatnonzero((before != after).any(axis=1)).tolist() == [1, 2, 3, 4, 5]


def test_python_and_onnx_carry_the_memory_as_training_does():
    rng, network = np.random.default_rng(1), network_for()
    history, policy = histories(rng, 1, 30), Policy(network, OBSERVATIONS, ACTIONS)
    expected = without_compiling(actions_when_interleaved)(network, history, rng)[0]
    assert_allclose(actions_when_interleaved(network, history, rng)[0], expected, atol=1e-6)
    export_onnx(policy, PATH)
    assert_suits_unity(PATH)
    model, ours, theirs = onnxruntime.InferenceSession(PATH), None, None
    for wanted, obs, mask, first, duration in zip(expected, *take(history, 0), strict=True):
        if first:
            ours, theirs = None, np.zeros((1, model.get_inputs()[-2].shape[1]), "f")
        action, ours = policy.step(obs, mask, memory=ours, duration=duration)
        inputs = {"obs": obs[None], "mask": mask[None], "duration": np.array([duration], "f")}
        *exported, theirs = model.run(None, inputs | {"memory": theirs})
        assert np.array_equal(np.hstack(action), wanted)
        assert_allclose(np.column_stack(exported)[0], wanted, atol=1e-4)


@given(seeds, st.integers(1, 40))
def test_the_scan_is_the_plain_loop(seed, longest):
    torch.manual_seed(seed)
    keep, add = torch.rand(90, 2), torch.randn(90, 2)
    keep[::longest] = 0
    expected, x = [], 0
    for k, a in zip(keep, add, strict=True):
        expected.append(x := k * x + a)
    assert_allclose(linear_scan(keep, add, longest), torch.stack(expected), atol=1e-5)


def rollout_of(env, objective, steps):
    with closing(EnvFactory(env).open(3)) as source:
        network = network_for(source.observation_space, source.action_space)
        collector, rng = Collector(source, objective, 0), np.random.default_rng(0)
        for _ in range(steps):
            collector.advance(network, rng)
        batch = objective.for_learner(collector.flush())
    return network, network.as_seen(batch[by_stream(batch.stream)])


@pytest.mark.parametrize("env", [Nim, "sojourn/Workshop-v0"])
def test_learning_sees_the_memory_that_acting_had(env):
    network, rollout = rollout_of(env, Objective(0.9), 150)
    order = network.shuffled(rollout, np.random.default_rng(0))
    seen = take(rollout.obs, order)
    expected = seen["memory"][:, -UNITS:].copy()
    follows = np.diff(seen["place"], prepend=-9) == 1
    seen["memory"][follows, -UNITS:] = 99  # these must be worked out again
    assert follows.mean() > 0.4
    assert sorted(order) == list(range(len(rollout)))
    features = ThroughTime(network, [], 1).features(seen)
    assert_allclose(features[:, -UNITS:].detach(), expected, atol=1e-4)


def test_the_gradient_goes_back_through_the_run_as_in_a_plain_loop():
    network, rollout = rollout_of("sojourn/Workshop-v0", Objective(0.9), 12)
    ours, seen = ThroughTime(network, [network.critic], 1), rollout.obs
    ours.descend(ours.forward(seen), 0)

    reference, loss = Reference(network), 0
    features = torch.tensor(network.features(seen))
    for row, follows in enumerate(np.diff(seen["place"], prepend=-9) == 1):
        if not follows:
            units = features[row, -UNITS:]
        inputs = features[row, :-UNITS]
        loss += reference[network.critic](torch.cat([inputs, units]))[0] ** 2 / 2
        keep, write = reference[network.gates](inputs).split(UNITS)
        units = keep.sigmoid() * units + (1 - keep.sigmoid()).sqrt() * write
    assert abs(ours.gradient[-len(network.gates.vector) :]).max() > 1e-3
    assert_allclose(ours.gradient, reference.gradient(loss), rtol=1e-3, atol=1e-5)


def test_under_the_average_objective_a_termination_leads_to_a_blank_memory():
    _, rollout = rollout_of(Stopwatch, AverageObjective(), 30)
    assert np.array_equal(~rollout.next_obs["memory"].any(axis=1), rollout.truncated)
    assert rollout.truncated.sum() == 12


@pytest.mark.guard
def test_it_adds_up_durations_in_any_unit_and_cannot_without_memory():
    options = {"env_args": {"unit": 3600}, "decisions": 25_000}
    runs = (sojourn.train(Stopwatch, memory=memory, **options) for memory in (True, False))
    scores = [sojourn.evaluate(run, episodes=400, baseline=False).score.mean for run in runs]
    assert scores[0] > 0.9 > 0.6 > scores[1]


def test_a_call_without_the_memory_says_what_to_do():
    policy = sojourn.train(Kiln, memory=True, decisions=1100).policy()
    for call in (policy, policy.value, policy.probabilities, lambda obs: policy.batch([obs])):
        with pytest.raises(SojournError, match=r"has memory.*policy\.step"):
            call(0)
    _, memory = policy.step(0)
    for arguments, message in [
        ({"memory": memory}, "give duration"),
        ({"memory": memory, "duration": -1}, "duration must be a time"),
        ({"memory": memory[1:], "duration": 1}, "the memory has shape"),
        ({"memory": memory * np.nan, "duration": 1}, "NaN"),
    ]:
        with pytest.raises(SojournError, match=message):
            policy.step(0, **arguments)


def test_the_labs_live_game_carries_the_memory():
    env = "sojourn/Workshop-v0"
    policy = sojourn.train(env, memory=True, decisions=1100).policy()
    given, step = [], policy.step
    policy.step = lambda *seen, **carried: given.append(carried) or step(*seen, **carried)
    game, steps = LiveGame(EnvFactory(env)), []
    while len(steps) < 3:
        steps += [each for frame in game.play(policy, 0, 1) for each in frame.steps]
    assert [each["memory"] is None for each in given[:3]] == [True, False, False]
    assert [each["duration"] for each in given[1:3]] == [each.duration for each in steps[:2]]


@pytest.mark.parametrize(
    ("env", "options", "message"),
    [
        (Kiln, {"algo": "dqn"}, "dqn cannot learn a policy with memory; use ppo"),
        (Kiln, {"algo": "search"}, "search cannot learn a policy with memory"),
        (Kiln, {"init": lambda obs, mask: 0}, "with memory, init must be a run"),
        (shop.shop, {}, "memory does not go with Candidates"),
    ],
)
def test_what_is_not_supported_is_refused_before_training(env, options, message, tmp_path):
    with pytest.raises(SojournError, match=message):
        sojourn.train(env, memory=True, out="run.db", **options)
    assert not list(tmp_path.glob("run.db*"))


def test_a_run_keeps_its_memory_and_is_not_explained(cli):
    run = sojourn.train("sojourn/Workshop-v0", memory=True, decisions=1100, out="run.db")
    assert "ppo with memory" in cli("show", "run.db").out
    assert "cannot be explained by one observation" in cli("explain", "run.db").error
    with pytest.raises(SojournError, match="its memory was True, and is now False"):
        sojourn.train(run.env, memory=False, out="run.db", resume=True)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("env", "solved", "failed"), [(cartpole_without_velocities, 475, 100), (Kiln, 0.9, 0.1)]
)
def test_memory_solves_what_cannot_be_solved_without(env, solved, failed):
    runs = (sojourn.train(env, memory=memory) for memory in (True, False))
    scores = [sojourn.evaluate(run, baseline=False).score.mean for run in runs]
    assert scores[0] > solved > failed > scores[1]
