"""The algorithms of fitted runs, as far as opening a run needs them."""

from sojourn.core.errors import InputError
from sojourn.core.transitions import Transitions
from sojourn.learn.learner import Learner, Problem
from sojourn.learn.settings import Count, Settings
from sojourn.policy.fitted_networks import ConservativeNetwork, ImplicitNetwork
from sojourn.policy.network import NetworkSpec
from sojourn.policy.tree import TreePolicy


class OfflineLearner(Learner):
    """`fit` gives it a finished policy."""

    def learn(self, batch: Transitions, progress: float) -> None:
        raise InputError("this algorithm learns from a whole log, with fit")


class SafeImprovement(OfflineLearner):
    @classmethod
    def build_actor(cls, problem: Problem, settings: Settings) -> TreePolicy:
        return TreePolicy(NetworkSpec(problem.observation_space, problem.action_space))


class NetworkSettings(Settings):
    hidden: tuple[Count, ...] = (64, 64)


class ConservativeQ(OfflineLearner):
    """What `fit` used for one discrete choice in run file format 1."""

    Settings = NetworkSettings

    @classmethod
    def build_actor(cls, problem: Problem, settings: NetworkSettings) -> ConservativeNetwork:
        spaces = problem.observation_space, problem.action_space
        return ConservativeNetwork(NetworkSpec(*spaces, settings.hidden))


class ImplicitQ(OfflineLearner):
    """What `fit` used for all other actions in run file format 1."""

    Settings = NetworkSettings

    @classmethod
    def build_actor(cls, problem: Problem, settings: NetworkSettings) -> ImplicitNetwork:
        spaces = problem.observation_space, problem.action_space
        return ImplicitNetwork(NetworkSpec(*spaces, settings.hidden))
