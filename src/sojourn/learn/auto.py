"""`algo="auto"`, as the run file and the options know it. `training/portfolio.py` does the work."""

from sojourn.core.actor import Actor
from sojourn.learn.learner import Learner, Problem
from sojourn.learn.ppo import PPO
from sojourn.learn.settings import Settings


class Auto(Learner):
    """Stands for the `variants` of all the others. None of its own is ever made."""

    offers_memory = is_portfolio = True

    @classmethod
    def build_actor(cls, problem: Problem, settings: Settings) -> Actor:
        return PPO.build_actor(problem, PPO.Settings())
