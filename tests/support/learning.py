"""The Workshop as a test of learners."""

import gymnasium
import pytest

import sojourn
from tests.support.problems import WORKSHOP

slow = pytest.mark.slow


def first_quick(values):
    """The first case runs in `make test`, and the others in `make test-slow`."""
    return [values[0], *(pytest.param(value, marks=slow) for value in values[1:])]


class DurationsHidden(gymnasium.Wrapper):
    def step(self, action):
        *outcome, info = self.env.step(action)
        return *outcome, {"action_mask": info["action_mask"]}


def workshop_value(env, **options):
    return WORKSHOP.value(
        WORKSHOP.actions_of(sojourn.train(env, **{"algo": "ppo"} | options).policy())
    )
