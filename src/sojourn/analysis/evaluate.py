"""`evaluate`: what a policy earns on fresh scenarios, beside a random one."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Unpack

import numpy as np

from sojourn.analysis.policies import (
    AnyPolicy,
    Playable,
    actor_for,
    as_callable,
    problem_of,
)
from sojourn.core.actor import Actor
from sojourn.core.discount import choose_gamma, given_gamma
from sojourn.core.episodes import EpisodeTotals
from sojourn.core.errors import InputError, warn, whole_number
from sojourn.core.estimate import Estimate, estimate_known, estimate_ratio
from sojourn.core.kpis import column_name
from sojourn.core.nested import Array
from sojourn.core.objective import Objective
from sojourn.core.text import printable
from sojourn.learn.policy import Policy
from sojourn.runs.run import Run, as_run
from sojourn.scenarios.outcomes import MEASURES, Outcome
from sojourn.scenarios.player import COPIES, MAX_EPISODE_DECISIONS, ScenarioJob, scenario_seeds
from sojourn.scenarios.pool import ScenarioPool
from sojourn.sources.base import Source
from sojourn.sources.collector import Collector
from sojourn.sources.factory import EnvFactory
from sojourn.sources.options import EnvOptions
from sojourn.spaces.actors import RandomActor, RuleError
from sojourn.store.header import to_json

GREEDY_FALLS_SHORT = (
    "the greedy policy scores {:.4g}, where training scored {:.4g}: it may earn only by mixing its "
    "actions, so use policy(obs, sample=True), and evaluate with --sample"
)


@dataclass(frozen=True, repr=False)
class Evaluation:
    """Means over episodes, each with `.mean`, and `.low` and `.high` for its 95% interval.

    With several agents they are means over each agent's episode, and the intervals allow for the
    agents of one scenario being alike.

    Attributes:
        episodes: how many scenarios were played.
        gamma: the discount per unit of time.
        discounted_return: an episode's rewards, each discounted by when it came.
        plain_return: the sum of an episode's rewards.
        reward_rate: all reward over all time.
        score: the episode's own score, or else its plain return.
        random: the same for a policy that picks allowed actions evenly.
        kpis: by name, each over the scenarios in which it was a number.
    """

    episodes: int
    gamma: float
    discounted_return: Estimate
    plain_return: Estimate
    reward_rate: Estimate
    score: Estimate
    random: Evaluation | None = None
    kpis: dict[str, Estimate] = field(default_factory=dict)

    def __repr__(self) -> str:
        columns = {"policy": self} | ({"random": self.random} if self.random else {})
        shown = dict(MEASURES)
        if all(np.isclose(c.score.mean, c.plain_return.mean, 1e-12, 0) for c in columns.values()):
            del shown["score"]
        rows = [["", *columns]]
        rows += [
            [label, *(str(getattr(c, m)) for c in columns.values())] for m, label in shown.items()
        ]
        rows += [
            [printable(name), *(str(c.kpis.get(name, "-")) for c in columns.values())]
            for name in self.kpis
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
    """Play `episodes` scenarios with `policy`, and the same ones with a random policy.

    A run brings its gamma with it, and for its own env its horizon and env arguments too. So
    `evaluate(run)` measures a run on the problem that it was trained on.

    Args:
        env: as for `train`; or a run, to evaluate on its own env.
        policy: a `Policy`, a `Run`, a run's path, or any callable from one observation and its
            mask (None if there is none) to an action. Several episodes run side by side, so a
            callable should keep no state of its own.
        episodes: how many scenarios to play. Each has an episode for each of its agents.
        gamma: the discount per unit of time. Default: the run's, else the env's, else 0.99.
        half_life: instead of gamma, the time after which a reward counts half.
        seed: the same seed gives the same scenarios, whatever the policy.
        sample: draw the actions as training does, instead of taking the greedy ones.
        baseline: also play the random policy, for `result.random`.
        **options: the options of `train` that say how to build the env, such as `horizon`.
    """
    if policy is None and not (policy := as_run(env)):
        raise InputError("evaluate needs a policy as well as an env, or else a run")
    run = as_run(policy)
    chosen = as_callable(run or policy)
    factory, gamma = problem_of(env, [run] if run else [], given_gamma(gamma, half_life), options)
    return evaluate_on(factory, chosen, episodes, gamma, seed, sample, baseline, run)


def evaluate_on(
    factory: EnvFactory,
    policy: Playable,
    episodes: int,
    gamma: float | None,
    seed: int,
    sample: bool,
    baseline: bool,
    run: Run | None,
) -> Evaluation:
    """`run` is the one that `policy` came from, if any."""
    episodes, seed = whole_number("episodes", episodes), whole_number("seed", seed, minimum=0)
    if sample and not isinstance(policy, Policy):
        raise InputError("sample applies to a trained policy; a rule draws its own actions")
    seeds = scenario_seeds(seed, range(episodes))
    with ExitStack() as stack:
        play: Callable[[Actor, bool], list[Outcome]]
        if factory.is_unity:
            source: Any = stack.enter_context(closing(factory.open(1)))
            gamma = choose_gamma(gamma, declared=source.metadata.get("gamma"))
            play = partial(_play_episodes, source, episodes, gamma, seed)
        else:
            copies = episodes if episodes < COPIES else None
            pool = stack.enter_context(ScenarioPool(factory, gamma, copies=copies))
            source, gamma = pool.local, pool.local.gamma
            play = partial(_play_scenarios, pool, seeds)
        outcomes = play(actor_for(policy, source), sample)
        result = summarise(outcomes, gamma)
        if run and not sample and factory.name == run.env:
            _warn_if_below_training(outcomes, run, factory)
        if baseline:
            random = play(RandomActor(source.action_space, seed), True)
            result = replace(result, random=summarise(random, gamma))
    return result


def summarise(outcomes: Sequence[Outcome], gamma: float) -> Evaluation:
    sums = {name: np.array([o.by_agents[name] for o in outcomes]) for name in outcomes[0].by_agents}
    names = dict.fromkeys(name for outcome in outcomes for name in outcome.kpis)
    kpis = {name: np.array([o.kpis.get(name, np.nan) for o in outcomes]) for name in names}
    for name, values in kpis.items():
        if missing := np.count_nonzero(np.isnan(values)):
            warn(f"the KPI {name!r} is NaN or was never recorded in {missing} scenarios, left out")
    return Evaluation(
        episodes=len(outcomes),
        gamma=gamma,
        discounted_return=estimate_ratio(sums["discounted"], sums["episodes"]),
        plain_return=estimate_ratio(sums["reward"], sums["episodes"]),
        reward_rate=estimate_ratio(sums["reward"], sums["time"]),
        score=estimate_ratio(sums["score"], sums["episodes"]),
        kpis={column_name(name): estimate_known(values) for name, values in kpis.items()},
    )


def falls_far_short(greedy: Array, sampled: Array) -> bool:
    """By a good part of the score, and by more than chance."""
    gap = sampled.mean() - greedy.mean()
    noise = np.sqrt(max(greedy.var(), sampled.var()) / len(greedy) + sampled.var() / len(sampled))
    return bool(gap > 0.3 * max(abs(sampled.mean()), abs(greedy.mean())) and gap > 4 * noise)


def _warn_if_below_training(outcomes: list[Outcome], run: Run, factory: EnvFactory) -> None:
    trained = np.array(run.reader.totals().recent_scores)
    header = run.reader.header()
    if (
        len(trained) < 10
        or header.fit
        or "search" in (run.algo, run.winner)  # which is greedy, and may cut its episodes
        or to_json(header.env_options) != to_json(factory.stored_options)
    ):
        return
    scores = np.array([o.by_agents["score"] / (o.by_agents["episodes"] or 1) for o in outcomes])
    if falls_far_short(scores, trained):
        warn(GREEDY_FALLS_SHORT.format(scores.mean(), trained.mean()))


def _play_scenarios(
    pool: ScenarioPool, seeds: list[int], actor: Actor, sample: bool
) -> list[Outcome]:
    try:
        return pool.play(ScenarioJob(actor, seeds, sample=sample))
    except RuleError as error:
        if not isinstance(own := error.__cause__, Exception):
            raise
        own.add_note(str(error))
    raise own  # as it was raised, for a caller that catches its rule's errors


def _play_episodes(
    source: Source, episodes: int, gamma: float, seed: int, actor: Actor, sample: bool
) -> list[Outcome]:
    """For a scene that runs without end: the first `episodes` to start, of any of its agents.

    The first to end would favour short ones.
    """
    collector, totals = Collector(source, Objective(gamma), seed * 1009), EpisodeTotals(gamma)
    rng = np.random.default_rng([seed, 1]) if sample else None
    counted: set[int] = set()
    finished: list[Outcome] = []
    while len(finished) < episodes:
        starting = collector.arrivals.stream[collector.arrivals.first]
        counted.update(starting[: episodes - len(finished) - len(counted)].tolist())
        for stream, count, time, reward, discounted, score, _ in totals.add(
            collector.step(actor, rng)
        ).tolist():
            if stream in counted:
                counted.remove(stream)
                sums = {
                    "episodes": 1,
                    "time": time,
                    "reward": reward,
                    "discounted": discounted,
                    "score": score,
                }
                finished.append(Outcome(count, time, reward, discounted, score, {}, sums))
        if totals.longest_unfinished() > MAX_EPISODE_DECISIONS:
            raise InputError(f"an episode has not ended after {MAX_EPISODE_DECISIONS:,} decisions")
    return finished
