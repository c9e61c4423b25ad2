"""Playing one seed again, to see what else an environment depends on."""

import time
from collections.abc import Callable
from contextlib import ExitStack, closing
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from sojourn.core.generators import global_state, globals_kept, moved_since, seed_globals
from sojourn.core.nested import Array, leaves
from sojourn.core.objective import Objective
from sojourn.core.ragged import is_ragged, stated_flags
from sojourn.sources.base import Source
from sojourn.sources.collector import Collector
from sojourn.spaces.actors import RandomActor
from sojourn.spaces.description import describe_space

Opener: TypeAlias = Callable[[], Source]
Trace: TypeAlias = list[dict[str, Array]]  # for each step, what it showed, by name

SHARED_SIMULATOR = (
    "copies of the environment share some state: a seed plays otherwise beside a second copy than "
    "alone. If they share one simulator, nothing sound can be learned; give each copy its own, "
    "or run one in each process, with --envs 1, or --envs N --workers N"
)
RESEEDS_ITSELF = (
    "the environment reseeds a global generator, so its episodes repeat each other; "
    "take out its own call of random.seed or np.random.seed, since Sojourn seeds them"
)


class Replays(NamedTuple):
    global_generators: set[str]  # those that it draws from
    reseeds_itself: bool  # it leaves one of them in the same state, whatever the seed
    is_shared: bool = False
    is_unseeded: bool = False  # a new copy plays one seed otherwise
    outlasts_reset: str | None = None  # what differs when the same copy plays a seed again

    def faults(self) -> list[str]:
        return [SHARED_SIMULATOR] * self.is_shared + [RESEEDS_ITSELF] * self.reseeds_itself


def replay(open_one: Opener, steps: int, seconds: float, seed: int = 0) -> Replays:
    """Play `seed` alone, again, and beside a second copy. A slow env gets fewer `steps`."""
    with globals_kept(), ExitStack() as stack:
        seed_globals(seed)
        seeded, one = global_state(), stack.enter_context(closing(open_one()))
        alone = trace(one, seed, steps, seconds / 4)
        drawn, after, steps = moved_since(seeded), global_state(), len(alone)
        changed = first_difference(alone, trace(one, seed, steps))
        if drawn:
            trace(one, seed + 1, steps, action_seed=seed)
        found = Replays(drawn, reseeds_itself=bool(drawn - moved_since(after)))
        seed_globals(seed)
        other = stack.enter_context(closing(open_one()))
        if changed is None:
            beside = trace(one, seed, steps, beside=other)
            return found._replace(is_shared=first_difference(alone, beside) is not None)
        if first_difference(alone, trace(other, seed, steps)):
            return found._replace(is_unseeded=True)
        return found._replace(outlasts_reset=changed)


def ignores_its_seed(open_one: Opener, steps: int, seconds: float) -> bool:
    with globals_kept(), closing(open_one()) as source:
        one = trace(source, 0, steps, seconds / 2)
        return first_difference(one, trace(source, 1, len(one), action_seed=0)) is None


def native_difference(open_single: Opener, open_native: Opener, steps: int) -> str | None:
    """What a native vector env of one copy does otherwise than the single env, if anything.

    Only first episodes are compared, because the two may seed the later ones as they like.
    """
    with globals_kept(), closing(open_single()) as single, closing(open_native()) as native:
        for name in ("observation_space", "action_space"):
            if describe_space(getattr(single, name)) != describe_space(getattr(native, name)):
                return name.replace("_", " ")
        for name in ("gamma", "reward_timing"):
            if single.metadata.get(name) != native.metadata.get(name):
                return name
        for seed in range(steps):
            ours, theirs = (trace(each, seed, steps, one_episode=True) for each in (single, native))
            steps -= len(ours)
            if (difference := first_difference(ours, theirs, tolerance=1e-4)) or steps <= 0:
                return difference
    return None


def trace(
    source: Source,
    seed: int,
    steps: int,
    seconds: float = np.inf,
    action_seed: int | None = None,
    *,
    beside: Source | None = None,
    one_episode: bool = False,
) -> Trace:
    """Random actions from `seed`. The global generators are this source's alone."""
    seed_globals(seed)
    deadline = np.inf
    actor = RandomActor(source.action_space, seed if action_seed is None else action_seed)
    collector, shown = Collector(source, Objective(0.99), seed), Trace()
    if beside:
        with globals_kept():
            neighbour = Collector(beside, Objective(0.99), seed + 1)
            its_actor = RandomActor(source.action_space, seed + 1)
    while len(shown) < steps and time.monotonic() < deadline:
        batch = collector.step(actor)
        if not shown:  # the first step loads kernels, which says nothing of the env's speed
            deadline = time.monotonic() + seconds
        shown.append(
            {
                "episode ends": batch.terminated + 2.0 * batch.truncated,
                "observations": _flat([*leaves(batch.obs), *leaves(batch.next_obs)]),
                "masks": _flat([] if batch.mask is None else np.nonzero(~stated_flags(batch.mask))),
                "rewards": _flat([batch.reward, batch.discounted_reward]),
                "durations": batch.duration,
            }
        )
        if one_episode and batch.ended.any():
            break
        if beside:
            with globals_kept():
                neighbour.step(its_actor)
    return shown


def first_difference(one: Trace, other: Trace, tolerance: float = 0) -> str | None:
    for ours, theirs in zip(one, other, strict=False):
        for name, values in ours.items():
            is_alike = values.shape == theirs[name].shape and (
                np.array_equal(values, theirs[name])
                or np.allclose(values, theirs[name], tolerance, tolerance)
            )
            if not is_alike:
                return name
    return None


def _flat(arrays: Any) -> Array:
    parts = (part for array in arrays for part in (array if is_ragged(array) else [array]))
    return np.concatenate([np.zeros(0), *(np.ravel(part) for part in parts if part is not None)])
