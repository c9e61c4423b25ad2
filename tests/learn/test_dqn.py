import numpy as np
import pytest

import sojourn
from sojourn.training.callbacks import TimedCallback
from sojourn.training.config import TrainingConfig
from sojourn.training.loop import TrainingLoop
from tests.support.envs import Scripted
from tests.support.learning import first_quick, workshop_value
from tests.support.problems import WORKSHOP, random_problem
from tests.support.processes import sql


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(5))
def test_finds_the_workshops_optimum(seed):
    assert workshop_value("sojourn/Workshop-v0", algo="dqn", seed=seed) == pytest.approx(
        45.023, abs=1e-3
    )


@pytest.mark.parametrize("replay", first_quick(["prioritized", "episode"]))
def test_other_replay_modes_find_it_too(replay):
    value = workshop_value("sojourn/Workshop-v0", algo="dqn", replay=replay, decisions=20_000)
    assert value > 0.97 * WORKSHOP.value(WORKSHOP.optimum())


@pytest.mark.parametrize("seed", first_quick(range(100, 112)))
def test_reaches_97_percent_on_random_problems_in_any_unit(seed):
    problem = random_problem(seed)
    policy = sojourn.train(problem.env, algo="dqn", decisions=30_000).policy()
    assert problem.share_of_optimum(policy) >= 0.97


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(3))
def test_solves_cartpole(seed):
    policy = sojourn.train("CartPole-v1", algo="dqn", seed=seed).policy()
    assert sojourn.evaluate("CartPole-v1", policy).score.mean >= 475


class Tempting(Scripted):
    """Action 1 pays 10, but is forbidden in the state that follows, which looks the same."""

    def __init__(self):
        blank = {"obs": np.zeros(1)}
        super().__init__(blank | {"action_mask": [1, 0], "truncated": True}, gamma=0.5)

    def reset(self, **options):
        return super().reset(**options)[0] * 0, {}

    def step(self, action):
        obs, _, *rest = super().step(action)
        return obs, 10.0 * action, *rest


def test_targets_consider_only_allowed_actions():
    policy = sojourn.train(Tempting, algo="dqn", decisions=6000, epsilon_floor=0.5).policy()
    assert [policy.value([0]), policy.value([0], [1, 0])] == pytest.approx([10, 0], abs=0.2)


def test_exploration_is_not_charged_to_earlier_actions():
    class Costly(Scripted):
        def step(self, action):
            return self.obs, -float(action), False, False, {}

    settings = {"n": 5, "epsilon_floor": 1, "gamma": 0.8}
    policy = sojourn.train(Costly, algo="dqn", decisions=6000, **settings).policy()
    assert policy.value([0]) == pytest.approx(0, abs=0.1)


def test_epsilon_follows_its_settings_and_restarts_when_they_change():
    seen = {}

    class Steering(TimedCallback):
        def on_report(self, training, metrics):
            seen[training.decisions] = training.learner.actor.epsilon
            if training.decisions == 4000:
                training.change_settings({"epsilon_start": 1, "replay": "prioritized"})

    epsilon = {"epsilon_start": 0.8, "epsilon_decay": 0.5, "epsilon_floor": 0.1}
    config = TrainingConfig(
        "sojourn/Workshop-v0", algo="dqn", decisions=6000, batch_size=8, **epsilon
    )
    run = TrainingLoop(config, [Steering()]).run()
    assert seen == pytest.approx({2000: 0.2, 4000: 0.1, 6000: 0.25})
    assert run.settings["replay"] == "prioritized"
    assert sql(run.path, "SELECT decisions FROM events WHERE kind = 'settings'") == [(4000,)]
