"""A learner as the bytes of a checkpoint, and the way back to a learner or to its actor.

Beside the actor's weights, it holds the learner's own state, the objective's "clock", and the state
of the learner's random numbers.
"""

import json
from typing import Any

import numpy as np

from sojourn.core.actor import Actor
from sojourn.core.errors import ContractError, SojournError
from sojourn.core.nested import Array
from sojourn.learn.algorithms import checked_actor, name_of
from sojourn.learn.learner import Learner, Problem, problems_by_role
from sojourn.learn.runtime import seeded_torch, use_one_torch_thread
from sojourn.learn.team import kind_of
from sojourn.policy.checkpoint import ACTOR, actor_weights, read_checkpoint, write_checkpoint
from sojourn.spaces.actors import named_arrays
from sojourn.spaces.roles import RolesActor, RoleSpaces

_OWN = "learner."
_RESERVED = ("algo", "clock", "random.numpy", "random.torch")


class Diverged(SojournError):
    """The learner holds numbers that are not finite, so it must not replace a good checkpoint."""


def save_learner(learner: Learner) -> bytes:
    kind = kind_of(learner)
    actor = checked_actor(kind, learner.actor, learner.problem)
    state = named_arrays(learner.state(), f"{kind.__name__}.state()")
    if state and type(learner).load_state is Learner.load_state:
        raise ContractError(f"{kind.__name__} has state(), so it needs load_state() too")
    arrays = {ACTOR + name: value for name, value in actor.weights().items()}
    for name, value in state.items():
        clashes = name in _RESERVED or name.startswith((ACTOR, _OWN))
        arrays[_OWN * clashes + name] = value
    for name, value in arrays.items():
        if not np.isfinite(value).all():
            raise Diverged(f"{name!r} is not finite")
    arrays["clock"] = learner.objective.state()
    arrays["algo"] = np.frombuffer(name_of(kind).encode(), np.uint8)
    arrays["random.numpy"] = np.frombuffer(
        json.dumps(learner.rng.bit_generator.state).encode(), np.uint8
    )
    return write_checkpoint(arrays)


def load_learner(learner: Learner, checkpoint: bytes) -> None:
    arrays = read_checkpoint(checkpoint)
    clock, numpy_random = arrays.pop("clock"), arrays.pop("random.numpy")
    arrays.pop("random.torch", None)  # format 1 kept it
    arrays.pop("algo", None)
    learner.objective.load_state(clock)
    learner.rng.bit_generator.state = json.loads(numpy_random.tobytes())
    learner.actor.load_weights(actor_weights(arrays))
    learner.load_state(
        {k.removeprefix(_OWN): v for k, v in arrays.items() if not k.startswith(ACTOR)}
    )


def new_actor(kind: type[Learner], problem: Problem, settings: Any) -> Actor:
    if by_role := problems_by_role(problem):
        actors = {role: new_actor(kind, own, settings) for role, own in by_role.items()}
        return RolesActor(actors, RoleSpaces(problem.observation_space, problem.action_space))
    with seeded_torch(problem.seed):  # a user's actor may draw from torch, and must disturb nobody
        return checked_actor(kind, kind.build_actor(problem, settings), problem)


def actor_for_worker(kind: type[Learner], problem: Problem, settings: Any) -> Actor:
    """On one thread, since other workers want the other cores."""
    actor = new_actor(kind, problem, settings)
    use_one_torch_thread()
    return actor


def actor_with(
    weights: dict[str, Array], kind: type[Learner], problem: Problem, settings: Any
) -> Actor:
    """An actor of its own, which no later update touches."""
    actor = new_actor(kind, problem, settings)
    actor.load_weights({name: array.copy() for name, array in weights.items()})
    return actor
