"""The `Candidates` space, and what sources make of it."""

import pickle
from functools import partial

import gymnasium
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete
from gymnasium.vector import AutoresetMode, SyncVectorEnv

import sojourn
from sojourn import Candidates, SojournError
from sojourn.sources.simpy import Simulation
from sojourn.spaces.candidates import MAX_CANDIDATES
from sojourn.spaces.description import build_space, describe_space
from tests.support.choices import Nearest, asking, nearest
from tests.support.collecting import collect


def test_it_is_a_gymnasium_space():
    space = Candidates(["time", "due"], context=1)
    space.seed(0)
    assert len({len(space.sample()["candidates"]) for _ in range(20)}) > 3
    assert space.sample() in space
    context = np.zeros(1, np.float32)
    assert {"candidates": np.zeros((5000, 2), np.float32), "context": context} in space
    assert {"candidates": np.zeros((2, 3), np.float32), "context": context} not in space
    assert list(Candidates(3).sample()) == ["candidates"]
    for copy in (pickle.loads(pickle.dumps(space)), build_space(describe_space(space))):
        assert (copy, copy.features, copy.context) == (space, ["time", "due"], ["context_0"])
    assert space != Candidates(3, 1)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((0,), "1 or more"),
        (([],), "1 or more"),
        (("time",), "a count or a list of names"),
        ((2, -1), "0 or more"),
        ((["a"], ["a"]), "'a' is given twice"),
        ((10**9,), "at most"),
    ],
)
def test_a_bad_space_is_refused(arguments, message):
    with pytest.raises(SojournError, match=message):
        Candidates(*arguments)


def test_the_spaces_go_together():
    space = Candidates(2)
    with pytest.raises(SojournError, match=r"must be space\.action_space"):
        Simulation(print, space, Discrete(4), 10)
    for other in (Box(0, 1), Dict(jobs=space)):
        with pytest.raises(SojournError, match="the whole observation space"):
            Simulation(print, other, space.action_space, 10)


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"rows": []}, "there are no candidates"),
        ({"rows": np.zeros((0, 2))}, "there are no candidates"),
        ({"rows": None}, "must be a list of rows"),
        ({"rows": [[1, 2, 3]]}, "candidate 0 has 3 features, but the space has 2"),
        ({"rows": [[1, 2], [3]]}, "candidate 1 has 1 features"),
        ({"rows": [1, 2]}, "candidate 0 must be a row of 2 numbers"),
        ({"rows": [[1, 2], [3, np.nan]]}, "feature 1 of candidate 1 is NaN"),
        ({"rows": [[1, None]]}, "feature 1 of candidate 0 is NaN"),
        ({"rows": np.full((99, 2), np.inf)}, "feature 0 of candidate 0 is infinite"),
        ({"rows": [[1, "soon"]]}, "not numbers"),
        ({"rows": range(MAX_CANDIDATES + 1)}, "100,001 candidates, and the limit is 100,000"),
        ({"mask": [True]}, "the mask has 1 entries, for 2 candidates"),
        ({"mask": [False, False]}, "all false"),
        ({"context": None}, "was given none"),
        ({"context": [np.nan]}, "the context holds NaN"),
        ({"context": [1, 2]}, r"has shape \(2,\)"),
    ],
)
def test_a_bad_choice_gets_one_line_with_the_agent_and_the_time(given, message):
    model = asking(Candidates(2, 1), **{"rows": [[1, 2], [3, 4]], "context": [0]} | given)
    with pytest.raises(SojournError, match=rf"^agent 'lathe' at time 2\.5: [^\n]*{message}[^\n]*$"):
        collect(model, 1)


def test_choose_gives_the_index_and_the_action_lasts_until_the_next():
    def server(sim, agent):
        jobs = [[3.0], [1.0], [2.0]]
        while jobs:
            (time,) = jobs.pop((yield agent.choose(jobs)))
            yield sim.timeout(time)
            agent.reward(-sim.now)
        agent.end()

    space = Candidates(["time"])
    model = Simulation(
        lambda sim, a, _: sim.process(server(sim, a[0])), space, space.action_space, 9
    )
    result = sojourn.evaluate(model, lambda obs, _: obs["candidates"].argmin(), episodes=1)
    assert result.score.mean == -(1 + 3 + 6)
    seen = collect(model, 1)
    assert list(map(len, seen.obs["candidates"])) == [3, 2, 1]
    chosen = [rows[i, 0] for rows, i in zip(seen.obs["candidates"], seen.action, strict=True)]
    assert seen.duration.tolist() == chosen


def vector(mode):
    return SyncVectorEnv([partial(Nearest, masked=True)] * 3, autoreset_mode=mode)


@pytest.mark.parametrize(
    ("env", "workers"),
    [(partial(Nearest, masked=True), n) for n in (0, 2)]
    + [(partial(vector, mode), 0) for mode in AutoresetMode],
)
def test_every_source_keeps_rows_masks_and_rewards_together(env, workers):
    seen = collect(env, 9, copies=3, workers=workers)
    assert len(set(seen.action.tolist())) > 6
    for row in range(len(seen)):
        obs = {key: column[row] for key, column in seen.obs.items()}
        mask = seen.mask[row] if isinstance(seen.mask[row], np.ndarray) else None
        assert seen.reward[row] == (seen.action[row] == nearest(obs, mask))
        assert (len(seen.next_obs["candidates"][row]) == 0) == seen.terminated[row]


@pytest.mark.parametrize("env", [partial(Nearest, masked=True), partial(vector, "SameStep")])
def test_rules_are_compared_and_envs_checked(env):
    table = sojourn.compare(env, {"rule": nearest, "random": "random"}, scenarios=5).table
    assert table.loc["rule", "score"].tolist() == [20] * 5
    assert table.loc["random", "score"].mean() < 15
    findings = sojourn.check(env, decisions=200)
    assert findings.ok
    assert "1 to 12 a decision" in str(findings)


@pytest.mark.parametrize(
    ("rule", "message"),
    [
        (lambda obs, mask: len(obs["candidates"]), "but the candidates are 0 to"),
        (lambda obs, mask: -1, "chose row -1"),
        (lambda obs, mask: 0, "which the mask forbids"),
    ],
)
def test_a_rule_must_choose_an_allowed_row(rule, message):
    with pytest.raises(SojournError, match=message):
        sojourn.compare(partial(Nearest, masked=True), {"rule": rule}, scenarios=3)


def test_an_env_that_offers_nothing_is_refused():
    class Empty(gymnasium.ObservationWrapper):
        def observation(self, obs):
            return obs | {"candidates": []}

    for env in (Empty(Nearest()), SyncVectorEnv([lambda: Empty(Nearest())])):
        with pytest.raises(SojournError, match="there are no candidates"):
            collect(env, 1)
