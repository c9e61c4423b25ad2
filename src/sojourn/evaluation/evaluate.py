"""`evaluate`: what a policy earns on fresh episodes, beside a random one."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from sojourn.core.discount import choose_gamma
from sojourn.core.episodes import EpisodeTotals
from sojourn.core.errors import InputError, whole_number
from sojourn.core.estimate import Estimate, estimate_mean, estimate_ratio
from sojourn.core.nested import Array, Nested, leaves, map_leaves, take
from sojourn.sources.base import Source
from sojourn.sources.collector import Actor, Collector
from sojourn.sources.factory import EnvFactory
from sojourn.spaces.actions import ActionCodec
from sojourn.spaces.structure import layout_of
from sojourn.spaces.values import read_obs, stack

MAX_EPISODE_DECISIONS = 100_000
_COPIES = 8

MEASURES = {
    "discounted_return": "discounted return",
    "plain_return": "plain return",
    "reward_rate": "reward per unit of time",
    "score": "score",
}


@dataclass(frozen=True)
class Evaluation:
    """Means over episodes, each with `.mean`, and `.low` and `.high` for its 95% interval."""

    episodes: int
    gamma: float
    discounted_return: Estimate
    plain_return: Estimate
    reward_rate: Estimate  # all reward over all time
    score: Estimate
    random: Evaluation | None = None  # the same for a policy that picks allowed actions evenly

    def __str__(self) -> str:
        columns = {"policy": self} | ({"random": self.random} if self.random else {})
        shown = dict(MEASURES)
        if all(c.score.mean == c.plain_return.mean for c in columns.values()):
            del shown["score"]
        rows = [["", *columns]]
        rows += [
            [label, *(str(getattr(c, m)) for c in columns.values())] for m, label in shown.items()
        ]
        lines = [row[0].ljust(24) + "".join(cell.rjust(22) for cell in row[1:]) for row in rows]
        footer = f"Means of {self.episodes:,} episodes with 95% intervals; gamma {self.gamma:.9g}."
        return "\n".join([*lines, "", footer])


def evaluate(
    env: Any,
    policy: Callable[[Any, Any], Any],
    *,
    episodes: int = 100,
    gamma: float | None = None,
    seed: int = 0,
) -> Evaluation:
    """Play `episodes` episodes with `policy`, and as many with a random one.

    Args:
        env: as for `train`.
        policy: any callable from one observation and its mask (None if there is none) to an
            action. Several episodes run side by side, so it should keep no state of its own.
        episodes: how many to play.
        gamma: the discount per unit of time. Default: the env's `metadata["gamma"]`, else 0.99.
        seed: the same seed gives the same episodes.
    """
    if not callable(policy):
        raise InputError(f"policy must be callable as policy(obs, mask), not {policy!r}")
    episodes, seed = whole_number("episodes", episodes), whole_number("seed", seed, minimum=0)
    factory = env if isinstance(env, EnvFactory) else EnvFactory(env)
    with closing(factory.open(min(episodes, _COPIES))) as source:
        gamma = choose_gamma(gamma, declared=source.metadata.get("gamma"))
        result, baseline = (
            _summarise(play(source, actor, episodes, gamma, seed), gamma)
            for actor in (_actor_for(policy, source), random_actor(source, seed))
        )
    return replace(result, random=baseline)


def play(source: Source, actor: Actor, episodes: int, gamma: float, seed: int) -> Array:
    """The totals of the first `episodes` to start. The first to end would favour short ones."""
    collector, totals = Collector(source, gamma, seed * 1009), EpisodeTotals(gamma)
    counted: set[int] = set()
    finished: list[Array] = []
    while len(finished) < episodes:
        starting = collector.arrivals.stream[collector.arrivals.first]
        counted.update(starting[: episodes - len(finished) - len(counted)].tolist())
        for episode in totals.add(collector.step(actor)):
            if episode["stream"] in counted:
                counted.remove(episode["stream"])
                finished.append(episode)
        if totals.longest_unfinished() > MAX_EPISODE_DECISIONS:
            raise InputError(
                f"an episode has not ended after {MAX_EPISODE_DECISIONS:,} decisions; "
                "give it a time limit with --horizon or sojourn.Horizon"
            )
    return np.array(finished)


def random_actor(source: Source, seed: int) -> Actor:
    codec, rng = ActionCodec(source.action_space), np.random.default_rng(seed)
    return lambda obs, mask: (codec.random(len(next(leaves(obs))), mask, rng), None)


def _actor_for(policy: Callable[[Any, Any], Any], source: Source) -> Actor:
    if (network := getattr(policy, "_network", None)) and hasattr(network, "greedy"):
        for name in ("observation_space", "action_space"):
            trained, given = getattr(network, name), getattr(source, name)
            if _form(trained) != _form(given):
                raise InputError(f"the policy's {name} is {trained}, but the env's is {given}")
        return lambda obs, mask: (network.greedy(obs, mask), None)

    structure = layout_of(source.action_space).structure

    def row_by_row(obs: Nested, mask: Array | None) -> tuple[Nested, None]:
        rows = range(len(next(leaves(obs))))
        actions = [policy(take(obs, row), take(mask, row)) for row in rows]
        arrays = [read_obs(structure, action, "the policy's action") for action in actions]
        return stack(arrays), None

    return row_by_row


def _form(space: Any) -> object:
    """What a network depends on. Bounds may differ, as they do between variants of a problem."""
    shapes = map_leaves(lambda leaf: leaf.shape, layout_of(space).structure)
    return shapes, ActionCodec(space).branches.tolist()


def _summarise(episodes: Array, gamma: float) -> Evaluation:
    return Evaluation(
        episodes=len(episodes),
        gamma=gamma,
        discounted_return=estimate_mean(episodes["discounted_return"]),
        plain_return=estimate_mean(episodes["reward"]),
        reward_rate=estimate_ratio(episodes["reward"], episodes["duration"]),
        score=estimate_mean(episodes["score"]),
    )
