"""What PPO and DQN learn with default settings, by exact values where there are any."""

import tempfile
from functools import partial
from pathlib import Path

import gymnasium

import sojourn
from benchmarks.timing import show
from tests.support.learning import DurationsHidden
from tests.support.problems import WORKSHOP, maintenance, random_problem

UNSEEN_PROBLEMS = range(1000, 1010)  # no default was tuned on these


def trained(env, **options):
    with tempfile.TemporaryDirectory() as folder:
        return sojourn.train(env, out=Path(folder, "run.db"), **options).policy()


def workshop(env, algo, seed):
    return WORKSHOP.value(WORKSHOP.actions_of(trained(env, algo=algo, seed=seed)))


def blind_workshop():
    return DurationsHidden(gymnasium.make("sojourn/Workshop-v0"))


def maintenance_rate(seed):
    problem = maintenance(0.9999)
    policy = trained(problem.env, algo="ppo", decisions=60_000, seed=seed)
    return problem.reward_rate(problem.actions_of(policy))


def share_of_optimum(algo, decisions, seed):
    problem = random_problem(seed)
    return problem.share_of_optimum(trained(problem.env, algo=algo, decisions=decisions))


def score(env, algo, seed, **settings):
    return sojourn.evaluate(env, trained(env, algo=algo, seed=seed, **settings)).score.mean


show("PPO, Workshop", partial(workshop, "sojourn/Workshop-v0", "ppo"))
show("PPO, Workshop in seconds", partial(workshop, WORKSHOP.in_unit(3600).env, "ppo"))
show("PPO, Workshop with durations hidden", partial(workshop, blind_workshop, "ppo"))
show("PPO, Maintenance", maintenance_rate)
show("PPO, random problems", partial(share_of_optimum, "ppo", 60_000), UNSEEN_PROBLEMS)
for env in ("CartPole-v1", "Acrobot-v1", "Pendulum-v1", "MountainCar-v0"):
    show(f"PPO, {env}", partial(score, env, "ppo"))
without_novelty = partial(score, "MountainCar-v0", "ppo", seek_novelty=False)
show("PPO, MountainCar-v0 without seek_novelty", without_novelty)
show("DQN, Workshop", partial(workshop, "sojourn/Workshop-v0", "dqn"))
show("DQN, random problems", partial(share_of_optimum, "dqn", 30_000), UNSEEN_PROBLEMS)
show("DQN, CartPole-v1", partial(score, "CartPole-v1", "dqn"))
