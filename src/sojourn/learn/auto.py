"""`algo="auto"`: which learners take part in its race. Training runs the race itself."""

from contextlib import suppress

from gymnasium import spaces

from sojourn.core.actor import Actor
from sojourn.core.errors import InputError
from sojourn.core.transitions import Transitions
from sojourn.learn.dqn import DQN
from sojourn.learn.learner import Learner, Problem
from sojourn.learn.nets.runtime import seeded_torch
from sojourn.learn.ppo import PPO
from sojourn.learn.search import Search
from sojourn.learn.settings import Settings

_MOST_WEIGHTS_TO_SEARCH = 3000
_MOST_UPDATES = 20_000  # of DQN, which would otherwise take far longer than the others


class AutoSettings(Settings):
    measure: str | None = None


class Auto(Learner):
    """Stands for its contenders. None of its own is ever made."""

    Settings = AutoSettings

    @classmethod
    def build_actor(cls, problem: Problem, settings: AutoSettings) -> Actor:
        return PPO.build_actor(problem, PPO.Settings())

    def learn(self, batch: Transitions, progress: float) -> None:
        raise NotImplementedError


def contenders(
    problem: Problem, settings: AutoSettings, decisions: int | None
) -> dict[type[Learner], Settings]:
    """The learners that apply, each with its settings."""
    found: dict[type[Learner], Settings] = {PPO: PPO.Settings()}
    if isinstance(problem.action_space, spaces.Discrete):
        period = max(DQN.Settings().decisions_per_update, (decisions or 0) / _MOST_UPDATES)
        found[DQN] = DQN.Settings(decisions_per_update=period)
    with suppress(InputError), seeded_torch(0):
        searching = Search.Settings(measure=settings.measure)
        if len(Search.build_actor(problem, searching).vector) <= _MOST_WEIGHTS_TO_SEARCH:
            found[Search] = searching
    return found
