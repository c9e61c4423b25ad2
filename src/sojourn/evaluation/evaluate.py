"""`evaluate`: what a policy earns on fresh episodes, beside a random one."""

from __future__ import annotations

from contextlib import closing
from dataclasses import dataclass, replace
from typing import Any, Unpack

import numpy as np

from sojourn.core.actor import Actor
from sojourn.core.discount import choose_gamma, given_gamma
from sojourn.core.episodes import EpisodeTotals
from sojourn.core.errors import InputError, whole_number
from sojourn.core.estimate import Estimate, estimate_mean, estimate_ratio
from sojourn.core.generators import seeded_globals
from sojourn.core.nested import Array
from sojourn.core.objective import Objective
from sojourn.evaluation.policies import AnyPolicy, actor_for, as_callable, as_run
from sojourn.runs.run import factory_of
from sojourn.sources.base import Source
from sojourn.sources.collector import Collector
from sojourn.sources.factory import EnvFactory
from sojourn.sources.options import EnvOptions
from sojourn.spaces.actors import RandomActor

MAX_EPISODE_DECISIONS = 100_000
COPIES = 8

GREEDY_FALLS_SHORT = (
    "the greedy policy scores {:.4g}, where training scored {:.4g}: it may earn only by mixing its "
    "actions, so use policy(obs, sample=True), and evaluate with --sample"
)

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
    policy: AnyPolicy | None = None,
    *,
    episodes: int = 100,
    gamma: float | None = None,
    half_life: float | None = None,
    seed: int = 0,
    sample: bool = False,
    baseline: bool = True,
    **options: Unpack[EnvOptions],
) -> Evaluation:
    """Play `episodes` episodes with `policy`, and as many with a random one.

    A run brings its gamma with it, and for its own env its horizon and env arguments too. So
    `evaluate(run)` measures a run on the problem that it was trained on.

    Args:
        env: as for `train`; or a run, to evaluate on its own env.
        policy: a `Policy`, a `Run`, a run's path, or any callable from one observation and its
            mask (None if there is none) to an action. Several episodes run side by side, so a
            callable should keep no state of its own.
        episodes: how many to play.
        gamma: the discount per unit of time. Default: the run's, else the env's, else 0.99.
        half_life: instead of gamma, the time after which a reward counts half.
        seed: the same seed gives the same episodes.
        sample: draw the actions as training does, instead of taking the greedy ones.
        baseline: also play the random policy, for `result.random`.
        **options: the options of `train` that say how to build the env, such as `horizon`.
    """
    if policy is None and not (policy := as_run(env)):
        raise InputError("evaluate needs a policy as well as an env, or else a run")
    gamma = given_gamma(gamma, half_life)
    if run := as_run(policy):
        factory = factory_of(run, None if as_run(env) else env, options)
        gamma = run.gamma if gamma is None else gamma
    else:
        factory = (
            factory_of(own, None, options) if (own := as_run(env)) else EnvFactory(env, **options)
        )
        gamma = own.gamma if own and gamma is None else gamma
    chosen = as_callable(run or policy)
    episodes, seed = whole_number("episodes", episodes), whole_number("seed", seed, minimum=0)
    with seeded_globals(seed), closing(factory.open(min(episodes, COPIES))) as source:
        gamma = choose_gamma(gamma, declared=source.metadata.get("gamma"))
        rng = np.random.default_rng([seed, 1]) if sample else None
        result = measure(source, actor_for(chosen, source), episodes, gamma, seed, rng)
        if not baseline:
            return result
        random = measure(source, RandomActor(source.action_space, seed), episodes, gamma, seed)
    return replace(result, random=random)


def measure(
    source: Source,
    actor: Actor,
    episodes: int,
    gamma: float,
    seed: int,
    rng: np.random.Generator | None = None,
) -> Evaluation:
    return _summarise(play(source, actor, episodes, gamma, seed, rng), gamma)


def play(
    source: Source,
    actor: Actor,
    episodes: int,
    gamma: float,
    seed: int,
    rng: np.random.Generator | None = None,
) -> Array:
    """The totals of the first `episodes` to start. The first to end would favour short ones."""
    collector, totals = Collector(source, Objective(gamma), seed * 1009), EpisodeTotals(gamma)
    counted: set[int] = set()
    finished: list[Array] = []
    while len(finished) < episodes:
        starting = collector.arrivals.stream[collector.arrivals.first]
        counted.update(starting[: episodes - len(finished) - len(counted)].tolist())
        for episode in totals.add(collector.step(actor, rng)):
            if episode["stream"] in counted:
                counted.remove(episode["stream"])
                finished.append(episode)
        if totals.longest_unfinished() > MAX_EPISODE_DECISIONS:
            raise InputError(
                f"an episode has not ended after {MAX_EPISODE_DECISIONS:,} decisions; "
                "give it a time limit with --horizon or sojourn.Horizon"
            )
    return np.array(finished)


def falls_far_short(greedy: Array, sampled: Array) -> bool:
    """By a good part of the score, and by more than chance."""
    gap = sampled.mean() - greedy.mean()
    noise = np.sqrt(max(greedy.var(), sampled.var()) / len(greedy) + sampled.var() / len(sampled))
    return bool(gap > 0.3 * max(abs(sampled.mean()), abs(greedy.mean())) and gap > 4 * noise)


def _summarise(episodes: Array, gamma: float) -> Evaluation:
    return Evaluation(
        episodes=len(episodes),
        gamma=gamma,
        discounted_return=estimate_mean(episodes["discounted_return"]),
        plain_return=estimate_mean(episodes["reward"]),
        reward_rate=estimate_ratio(episodes["reward"], episodes["duration"]),
        score=estimate_mean(episodes["score"]),
    )
