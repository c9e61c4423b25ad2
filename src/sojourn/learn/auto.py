"""`algo="auto"`: which learners take part in its race. Training runs the race itself."""

from contextlib import suppress

from gymnasium import spaces

from sojourn.core.actor import Actor
from sojourn.core.errors import InputError
from sojourn.core.transitions import Transitions
from sojourn.learn.dqn import DQN
from sojourn.learn.learner import Learner, Problem, problems_by_role
from sojourn.learn.ppo import PPO
from sojourn.learn.replay_learner import ReplaySettings
from sojourn.learn.sac import SAC
from sojourn.learn.search import Search
from sojourn.learn.settings import Settings
from sojourn.spaces.actions import has_bounded_controls

_MOST_WEIGHTS_TO_SEARCH = 3000
_MOST_UPDATES = 20_000  # from a replay, which would otherwise take far longer than the others


class Auto(Learner):
    """Stands for its contenders. None of its own is ever made."""

    offers_memory = True

    @classmethod
    def build_actor(cls, problem: Problem, settings: Settings) -> Actor:
        return PPO.build_actor(problem, PPO.Settings())

    def learn(self, batch: Transitions, progress: float) -> None:
        raise NotImplementedError


def contenders(problem: Problem, decisions: int | None) -> dict[type[Learner], Settings]:
    """The learners that apply, each with its settings."""
    found: dict[type[Learner], Settings] = {PPO: PPO.Settings()}
    if problem.memory:
        return found
    own_problems = list(problems_by_role(problem).values()) or [problem]
    if all(isinstance(each.action_space, spaces.Discrete) for each in own_problems):
        found[DQN] = _with_few_updates(DQN.Settings(), decisions)
    if all(has_bounded_controls(each.action_space) for each in own_problems):
        found[SAC] = _with_few_updates(SAC.Settings(), decisions)
    with suppress(InputError):
        searching = Search.Settings()
        networks = (Search.build_actor(each, searching) for each in own_problems)
        if sum(len(network.vector) for network in networks) <= _MOST_WEIGHTS_TO_SEARCH:
            found[Search] = searching
    return found


def _with_few_updates(settings: ReplaySettings, decisions: int | None) -> Settings:
    period = max(settings.decisions_per_update, (decisions or 0) / _MOST_UPDATES)
    return settings.changed({"decisions_per_update": period})
