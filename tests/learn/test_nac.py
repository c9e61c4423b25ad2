import gymnasium
import numpy as np
import pytest
from gymnasium.spaces import Box, MultiDiscrete

import sojourn
from sojourn import SojournError
from sojourn.learn.least_squares import fit_by_action, lstd_system, similarity_of_actions
from tests.support.problems import WORKSHOP, maintenance

MAINTENANCE = maintenance(0.9999)


@pytest.mark.parametrize("ticks", [1, 3600])
def test_it_finds_the_workshops_optimum_and_its_value_in_any_unit_of_time(ticks):
    policy = sojourn.train(WORKSHOP.in_unit(ticks).env, algo="nac", decisions=60_000).policy()
    assert WORKSHOP.share_of_optimum(policy) == pytest.approx(1)
    assert policy.value(np.eye(5)[0]) == pytest.approx(WORKSHOP.value(WORKSHOP.optimum()), rel=0.2)


def test_and_the_best_rate_under_the_average_objective():
    run = sojourn.train(MAINTENANCE.env, algo="nac", objective="average", decisions=60_000)
    best = MAINTENANCE.reward_rate(MAINTENANCE.optimum())
    assert MAINTENANCE.reward_rate(MAINTENANCE.actions_of(run.policy())) == pytest.approx(best)


class Climbing(gymnasium.Env):
    """Claus and Boutilier's game: the best pair lies between two that cost much."""

    PAY = np.array([[11, -30, 0], [-30, 7, 6], [0, 0, 5]])
    observation_space, action_space = Box(0, 1, (1,)), MultiDiscrete([3, 3])

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return np.zeros(1, np.float32), {}

    def step(self, action):
        pay = self.PAY[tuple(action)] + self.np_random.normal()
        return np.zeros(1, np.float32), pay, True, False, {}


@pytest.mark.guard
def test_the_parts_of_an_action_coordinate_where_ppos_do_not(cli):
    apart, joint = (sojourn.train(Climbing, algo=algo, decisions=20_000) for algo in ("ppo", "nac"))
    assert apart.policy()([0]).tolist() != [0, 0]
    assert joint.policy()([0]).tolist() == [0, 0]
    assert joint.policy()([0], [[0, 1, 1], [1, 1, 1]]).tolist()[0] != 0
    assert joint.policy().probabilities([0]).reshape(2, 3).sum(axis=1) == pytest.approx(1)
    assert cli("export", joint.path, "--to", "onnx").code == 0  # which checks it under masks


def test_lstd_solves_a_chain_for_any_lambda():
    rng, moves = np.random.default_rng(0), np.array([[0.2, 0.8], [0.6, 0.4]])
    states = [0]
    for draw in rng.random(40_000):
        states.append(int(draw > moves[states[-1], 0]))
    units = np.eye(2, dtype=np.float32)[states]
    exact = np.linalg.solve(np.eye(2) - 0.9 * moves, [1, 5])
    for lam in (0, 0.8):
        drops, decay = units[:-1] - 0.9 * units[1:], np.full(40_000, 0.9 * lam)
        system = lstd_system(units[:-1], drops, units[:-1] @ [1.0, 5], decay)
        assert np.linalg.solve(system[:, :2], system[:, 2]) == pytest.approx(exact, rel=0.01)


def test_the_fit_by_action_is_the_ridge_regression_that_it_stands_for():
    rng, prior = np.random.default_rng(0), np.linalg.inv(similarity_of_actions(np.array([2, 5])))
    units, targets = rng.normal(size=(300, 4)).astype(np.float32), rng.normal(size=300)
    actions, weights = rng.integers(9, size=300), rng.random((300, 1)).astype(np.float32)
    design = (np.eye(10)[actions][:, :, None] * units[:, None]).reshape(300, -1)
    system = (design * weights).T @ design + np.kron(prior, np.eye(4))
    exact = np.linalg.solve(system, (design * weights).T @ targets)
    found = fit_by_action(units, units * weights, actions, targets, prior)
    assert found.ravel() == pytest.approx(exact, abs=2e-3)


def test_continuous_actions_are_refused():
    with pytest.raises(SojournError, match="combinations of discrete actions"):
        sojourn.train("Pendulum-v1", algo="nac")
