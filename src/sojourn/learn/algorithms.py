"""The algorithms by name, and the checks on a user's own."""

import inspect
from collections.abc import Collection, Sequence
from pathlib import Path

from sojourn.core.actor import Actor, Population
from sojourn.core.errors import ContractError, InputError, unknown_name
from sojourn.learn.auto import Auto
from sojourn.learn.dqn import DQN
from sojourn.learn.fitted import ConservativeQ, ImplicitQ, OfflineLearner, SafeImprovement
from sojourn.learn.learner import Learner, Problem, problems_by_role
from sojourn.learn.linear import Linear
from sojourn.learn.nac import NaturalActorCritic
from sojourn.learn.ppo import PPO
from sojourn.learn.sac import SAC
from sojourn.learn.search import Search
from sojourn.learn.settings import Settings
from sojourn.sources.loading import load_object
from sojourn.spaces.actors import CheckedActor
from sojourn.spaces.roles import RolesActor

ALGORITHMS: dict[str, type[Learner]] = {
    "ppo": PPO,
    "dqn": DQN,
    "sac": SAC,
    "nac": NaturalActorCritic,
    "search": Search,
    "linear": Linear,
    "auto": Auto,
    "safe-improvement": SafeImprovement,
    "conservative-q": ConservativeQ,
    "iql": ImplicitQ,
}


def online_algorithms() -> dict[str, type[Learner]]:
    return {name: kind for name, kind in ALGORITHMS.items() if not issubclass(kind, OfflineLearner)}


def algorithm_with(settings: Collection[str]) -> type[Learner]:
    """The first that has all of these, or else the most of them."""
    kinds = online_algorithms().values()
    return max(kinds, key=lambda kind: len(set(settings) & set(kind.Settings.names())))


def contenders(problem: Problem, decisions: float) -> dict[str, tuple[type[Learner], Settings]]:
    """What "auto" tries: each variant that suits every role. Earlier ones win ties."""
    first, *others = problems_by_role(problem).values() or [problem]
    found = {}
    for name, kind in online_algorithms().items():
        for label, changes in kind.variants(first, decisions).items():
            if all(label in kind.variants(other, decisions) for other in others):
                found[f"{name} {label}".strip()] = kind, kind.Settings().changed(changes)
    return found


def online_algorithm(name: str) -> type[Learner]:
    """This never imports anything, so `name` may come from a file or a message."""
    if name in ALGORITHMS.keys() - online_algorithms():
        raise InputError(f"{name} learns from a log, with fit; train takes an algorithm that acts")
    if name not in ALGORITHMS:
        raise unknown_name("algo", name, online_algorithms())
    return ALGORITHMS[name]


def find_learner(algo: object) -> type[Learner]:
    """The class that a user means by a name, by "file.py:Class" or by the class itself."""
    if isinstance(algo, str):
        if ":" not in algo:
            return online_algorithm(algo)
        algo = load_object(algo)
    if not (isinstance(algo, type) and issubclass(algo, Learner)):
        raise InputError(f"algo must be a name or a subclass of sojourn.Learner, not {algo!r}")
    if algo in ALGORITHMS.values():
        return algo
    needed = ("ask", "tell") if algo.has_population() else ("learn",)
    undefined = [name for name in needed if getattr(algo, name) is getattr(Learner, name)]
    for name in [*sorted(algo.__abstractmethods__), *undefined]:
        raise ContractError(f"{algo.__name__} must define {name}()")
    if not isinstance(inspect.getattr_static(algo, "build_actor"), classmethod | staticmethod):
        raise ContractError(f"{algo.__name__}.build_actor() must be a @classmethod")
    methods = "__init__", "build_actor", "learn", "ask", "tell", "state", "load_state"
    _check_methods(algo, Learner, methods)
    try:
        has_defaults = isinstance(algo.Settings(), Settings)
    except TypeError:
        has_defaults = False
    if not has_defaults:
        raise ContractError(
            f"{algo.__name__}.Settings must derive from Learner.Settings, "
            "and give each field a default"
        )
    return algo


def stored_learner(path: Path, name: str, given: object) -> type[Learner]:
    """The class of the run at `path`, which calls it `name`. A user's own must be `given` again."""
    if given is None and name not in ALGORITHMS:
        raise InputError(
            f"{path} was trained with your own learner {name}, and a run file holds no code: "
            f"name it again, with --algo FILE.py:{name}, or algo= in train and Run.policy"
        )
    kind = ALGORITHMS[name] if given is None else find_learner(given)
    if name_of(kind) != name:
        raise InputError(f"{path} was trained with {name}, not with {name_of(kind)}")
    return kind


def name_of(kind: type[Learner]) -> str:
    """What the run file calls it."""
    return next((name for name, known in ALGORITHMS.items() if known is kind), kind.__name__)


def checked_actor(kind: type[Learner], actor: object, problem: Problem) -> Actor:
    """`actor`, which `kind` has built, in a check of its every answer unless it is Sojourn's."""
    if not isinstance(actor, Actor):
        raise ContractError(
            f"{kind.__name__}.build_actor() must return a sojourn.Actor, not {actor!r}"
        )
    if kind in ALGORITHMS.values() or isinstance(actor, RolesActor):
        return actor
    _check_methods(type(actor), Actor, ("act", "weights", "load_weights"))
    return CheckedActor(actor, problem.action_space)


def checked_population(learner: Learner, members: object) -> Population:
    """The same for what its `ask` gave."""
    if isinstance(members, Population):
        return members
    kind = type(learner)
    is_sound = isinstance(members, Sequence) and all(isinstance(each, Actor) for each in members)
    if not (isinstance(members, Sequence) and is_sound and len(members) > 1):
        raise ContractError(f"{kind.__name__}.ask() must return a list of two or more actors")
    return Population([checked_actor(kind, each, learner.problem) for each in members])


def _check_methods(kind: type, interface: type, names: tuple[str, ...]) -> None:
    """Each of these methods takes the arguments that `interface` says it is given."""
    for name in names:
        wanted = inspect.signature(getattr(interface, name)).parameters
        try:
            inspect.signature(getattr(kind, name)).bind(*wanted)
        except TypeError:
            raise ContractError(
                f"{kind.__name__}.{name}() must take the arguments ({', '.join(wanted)})"
            ) from None
