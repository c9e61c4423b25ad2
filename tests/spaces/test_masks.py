"""However and wherever a mask is offered, no forbidden action is taken."""

from functools import partial

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, SyncVectorEnv
from gymnasium.wrappers.vector import DictInfoToList
from hypothesis import given, settings
from hypothesis import strategies as st
from pettingzoo import ParallelEnv

import sojourn
from sojourn import SojournError
from sojourn.sources.simpy import Simulation
from sojourn.spaces.masks import MaskReader
from tests.support.collecting import collect
from tests.support.envs import Scripted

BOX = spaces.Box(0, 1, (1,))
SIMPLE = st.one_of(
    st.builds(spaces.Discrete, st.integers(2, 4), start=st.integers(-1, 1)),
    st.builds(spaces.MultiDiscrete, st.lists(st.integers(2, 3), min_size=1, max_size=3)),
    st.just(spaces.MultiBinary(2)),
)


def nestings(parts):
    members = st.lists(parts, min_size=1, max_size=3).flatmap(
        lambda some: st.sampled_from([some, [BOX, *some]])
    )
    keyed = st.tuples(st.permutations("zyxw"), members).map(lambda x: list(zip(*x, strict=False)))
    return members.map(spaces.Tuple) | keyed.map(spaces.Dict)


ACTIONS = st.recursive(SIMPLE, nestings, max_leaves=4)


def draw_rule(space, rng):
    """For each choice the one option that is allowed, nested as the space is; None for a Box."""
    if isinstance(space, spaces.Dict):
        return {key: draw_rule(part, rng) for key, part in space.items()}
    if isinstance(space, spaces.Tuple):
        return tuple(draw_rule(part, rng) for part in space)
    if isinstance(space, spaces.Box):
        return None
    sizes = [2, 2] if isinstance(space, spaces.MultiBinary) else getattr(space, "nvec", None)
    sizes = [space.n] if sizes is None else sizes
    return [np.arange(size) == rng.integers(size) for size in sizes]


def flat(rule):
    if isinstance(rule, dict | tuple):
        parts = rule.values() if isinstance(rule, dict) else rule
        return [flag for part in parts for flag in flat(part)]
    return [bool(flag) for choice in rule or () for flag in choice]


def nested(rule, rng):
    """The mask in one of the nested forms, with keys in any order."""
    if isinstance(rule, dict):
        keys = [
            key for key in rng.permutation(list(rule)).tolist() if rule[key] or rng.random() < 0.5
        ]
        return {key: nested(rule[key], rng) for key in keys}
    if isinstance(rule, tuple):
        return tuple(nested(part, rng) for part in rule)
    if rule is None:
        return None
    forms = [
        tuple(c.astype(np.int8) for c in rule),
        [c.tolist() for c in rule],
        np.float32(flat(rule)),
    ]
    return forms[rng.integers(3)]


FORMS = {
    "list": lambda rule, rng: flat(rule),
    "array": lambda rule, rng: np.array(flat(rule), np.int8),
    "nested": nested,
}


def obeys(space, rule, action):
    if isinstance(rule, dict | tuple):
        keys = rule if isinstance(rule, dict) else range(len(rule))
        return all(obeys(space[key], rule[key], action[key]) for key in keys)
    chosen = np.ravel(action - getattr(space, "start", 0))
    return rule is None or all(choice[i] for choice, i in zip(rule, chosen, strict=True))


class Strict(gymnasium.Env):
    def __init__(self, actions, form, place):
        self.action_space, self.form, self.place = actions, FORMS[form], place
        width = len(flat(draw_rule(actions, np.random.default_rng(0))))
        seen = {"action_mask": spaces.MultiBinary(width)} if place == "obs" else {}
        self.observation_space = spaces.Dict({"x": BOX} | seen)
        if place == "method":
            self.action_masks = lambda: self.form(self.rule, self.np_random)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps = 0
        return self.offer()

    def offer(self):
        self.rule, obs = draw_rule(self.action_space, self.np_random), {"x": np.zeros(1, "f")}
        if self.place == "obs":
            return obs | {"action_mask": np.int8(flat(self.rule))}, {}
        in_info = self.place.startswith("action_mask")
        return obs, {self.place: self.form(self.rule, self.np_random)} if in_info else {}

    def step(self, action):
        assert obeys(self.action_space, self.rule, action), "a forbidden action was taken"
        self.steps += 1
        obs, info = self.offer()
        return obs, 1.0, self.steps == 3, False, info


class Parallel(ParallelEnv):
    possible_agents, metadata = ("a",), {}

    def __init__(self, env):
        self.env = env
        self.observation_space = lambda agent: env.observation_space
        self.action_space = lambda agent: env.action_space

    def info(self, info):
        return {
            "a": {"action_mask": self.env.action_masks()} if self.env.place == "method" else info
        }

    def reset(self, seed=None, options=None):
        self.agents, (obs, info) = ["a"], self.env.reset(seed=seed)
        return {"a": obs}, self.info(info)

    def step(self, actions):
        *outcome, info = self.env.step(actions["a"])
        self.agents = [] if outcome[2] else ["a"]
        return *({"a": part} for part in outcome), self.info(info)


def in_simpy(make):
    def process(sim, agent, env):
        obs, info = env.reset(seed=0)
        while True:
            mask = env.action_masks() if env.place == "method" else info.get(env.place)
            obs, *_, info = env.step((yield agent.decide(obs, mask)))
            yield sim.timeout(1)

    def build(sim, agents, rng):
        sim.process(process(sim, agents[0], make()))

    return Simulation(build, make().observation_space, make().action_space, 3)


def vector(mode, make):
    return SyncVectorEnv([make] * 2, autoreset_mode=mode)


SOURCES = {
    "single": lambda make: make,
    **{mode.value: partial(vector, mode) for mode in AutoresetMode},
    "info as list": lambda make: DictInfoToList(vector(AutoresetMode.SAME_STEP, make)),
    "pettingzoo": lambda make: Parallel(make()),
    "simpy": in_simpy,
    "held": lambda make: sojourn.ActionHold(make(), ticks=(1, 3)),
    "repeated": lambda make: sojourn.DecisionRequester(make(), period=1),
    "some keys": lambda make: sojourn.sources.factory.EnvFactory(make, obs_keys=["x"]),
}


@pytest.mark.parametrize("source", SOURCES)
@settings(max_examples=30)
@given(
    actions=ACTIONS,
    form=st.sampled_from(list(FORMS)),
    place=st.sampled_from(["action_mask", "action_masks", "method", "obs"]),
)
def test_no_forbidden_action_is_ever_taken(source, actions, form, place):
    seen = collect(SOURCES[source](partial(Strict, actions, form, place)), 4, copies=2)
    assert not seen.mask.all(axis=1).any()


def test_a_trained_policy_obeys_a_dict_of_masks_and_the_mask_in_its_observation():
    actions = spaces.Dict(machine=spaces.Discrete(3), job=spaces.Discrete(3))
    for form, place in [("nested", "action_mask"), ("array", "obs")]:
        make = partial(Strict, actions, form, place)
        policy, env = sojourn.train(make, decisions=1100).policy(), make()
        assert sojourn.evaluate(make, policy, episodes=5).score.mean == 3
        for seed in range(9):
            obs, info = env.reset(seed=seed)
            env.step(policy(obs, info.get("action_mask")))


@pytest.mark.parametrize(
    ("mask", "message"),
    [
        ({"a": [1, 0, 1]}, "lacks the key 'b'"),
        ({"a": [1, 0, 1], "b": [1, 1], "c": [1]}, "has the key 'c'"),
        ({"a": [1, 0], "b": [1, 1, 1]}, r"mask\['a'\] has 2 entries"),
        (([1, 0], [1, 1, 1]), r"mask\[0\] has 2 entries"),
        ({"a": [0, 1, 2], "b": None}, "lists actions"),
        ({"a": [0, -np.inf, 0], "b": None}, "holds -inf"),
        ({"a": [1, np.nan, 0], "b": None}, "holds nan"),
        ({"a": {0, 1, 2}, "b": None}, "must hold true or false"),
        ("11011", "must hold true or false"),
    ],
)
def test_a_mask_that_could_be_misread_is_refused(mask, message):
    with pytest.raises(SojournError, match=message):
        MaskReader(spaces.Dict(a=spaces.Discrete(3), b=spaces.Discrete(2))).read(mask)


@pytest.mark.parametrize(
    ("action", "fault"), [(0, "the mask forbids"), (2, "is not in"), (0.5, "0.5")]
)
def test_evaluate_names_a_rule_that_breaks_the_mask_or_the_space(action, fault):
    env = partial(Scripted, {"action_mask": [0, 1]}, {"terminated": True})
    with pytest.raises(SojournError, match=fault):
        sojourn.evaluate(env, lambda obs, mask: action)


def test_an_option_that_breaks_the_mask_is_named():
    careless = sojourn.Option(lambda obs, mask: 0, stop=lambda obs, info: False)
    env = sojourn.Options(Scripted({"action_mask": [0, 1]}), [careless])
    env.reset()
    with pytest.raises(SojournError, match="option 0 chose 0, which the env's mask forbids"):
        env.step(0)
