"""The linear policy, and a user's own `ask` and `tell`."""

import gymnasium
import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete

import sojourn
from sojourn import SojournError

LEVEL = 105  # of the best base-stock rule: the 90% quantile of a demand of 60 to 110


class Shelf(gymnasium.Env):
    observation_space, metadata = Box(-np.inf, np.inf, (1,)), {"objective": "average"}

    def __init__(self, is_whole=False):
        self.action_space = Discrete(301) if is_whole else Box(0, 300, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.stock = self.day = 0
        return np.zeros(1, np.float32), {}

    def step(self, action):
        self.stock += action.item() - self.np_random.uniform(60, 110)
        self.day += 1
        cost = max(self.stock, -9 * self.stock)
        return np.float32([self.stock]), -cost, False, self.day == 50, {}


def ordered_up_to(policy):
    stocks = np.array([0, 20, 40])
    return stocks + policy.batch(stocks[:, None]).ravel()


@pytest.mark.parametrize("is_whole", [False, True])
def test_linear_finds_the_base_stock_rule(is_whole, cli):
    run = sojourn.train(Shelf, algo="linear", env_args={"is_whole": is_whole}, decisions=100_000)
    assert ordered_up_to(run.policy()) == pytest.approx(LEVEL, abs=2)
    assert cli("export", run.path, "--to", "onnx").code == 0


def test_it_imitates_one_exactly_though_its_orders_are_often_cut_off_at_zero():
    def rule(obs, mask):
        return (LEVEL - 3 * obs).clip(0, 300)

    run = sojourn.train(Shelf, algo="linear", init=rule, noise=1e-9, decisions=20_000)
    stocks = np.float32([[-30], [0], [30], [60]])
    assert run.policy().batch(stocks) == pytest.approx(rule(stocks, None), abs=0.1)


class OrderUpTo(sojourn.Actor):
    def __init__(self, level=50.0):
        self.level = level

    def act(self, requests, rng):
        return (self.level - requests.obs).clip(0, 300), None

    def weights(self):
        return {"level": np.array(self.level)}

    def load_weights(self, weights):
        self.level = float(weights["level"])


class Climber(sojourn.Learner):
    @classmethod
    def build_actor(cls, problem, settings):
        return OrderUpTo()

    def ask(self, progress):
        self.levels = self.actor.level + 10 * (1 - progress) * self.rng.normal(size=5)
        return [OrderUpTo(level) for level in self.levels]

    def tell(self, fitness, progress):
        self.actor.level = self.levels[fitness.argmax()]
        return {"level": self.actor.level}


def test_a_users_population_method_needs_only_ask_and_tell():
    run = sojourn.train(Shelf, algo=Climber, decisions=60_000)
    assert ordered_up_to(run.policy()) == pytest.approx(LEVEL, abs=3)
    assert run.metrics()["level"].count() > 10


def test_ask_without_tell_is_named():
    class Deaf(Climber):
        tell = sojourn.Learner.tell

    with pytest.raises(SojournError, match=r"Deaf must define tell\(\)"):
        sojourn.train(Shelf, algo=Deaf)
