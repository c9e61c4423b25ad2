"""`evaluate`: what a policy earns on fresh scenarios, beside a random one."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from typing import Any, Unpack

import numpy as np

from sojourn.analysis.policies import AnyPolicy, Playable, actor_for, as_callable
from sojourn.analysis.subject import Subject
from sojourn.analysis.verdicts import SEED_ADVICE
from sojourn.core.discount import choose_gamma, given_gamma
from sojourn.core.errors import InputError, warn, whole_number
from sojourn.core.estimate import Estimate
from sojourn.core.nested import Array
from sojourn.core.text import printable
from sojourn.policy.policy import Policy
from sojourn.runs.run import Run, as_run
from sojourn.scenarios.endless import play_episodes
from sojourn.scenarios.figures import Figures
from sojourn.scenarios.intervals import estimate_mean, linearised
from sojourn.scenarios.jobs import ScenarioJob, scenario_seeds
from sojourn.scenarios.outcomes import MEASURES, EpisodeSums, Outcome
from sojourn.scenarios.player import COPIES
from sojourn.scenarios.pool import ScenarioPool
from sojourn.scenarios.results import are_all_the_same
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
        is_one_scenario: whether all were the very same, so that the intervals say nothing.
    """

    episodes: int
    gamma: float
    discounted_return: Estimate
    plain_return: Estimate
    reward_rate: Estimate
    score: Estimate
    random: Evaluation | None = None
    kpis: dict[str, Estimate] = field(default_factory=dict)
    is_one_scenario: bool = False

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
        if self.is_one_scenario:
            footer = f"All {self.episodes:,} scenarios were the same one. {SEED_ADVICE}."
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
            mask (None if there is none) to an action.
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
    subject = Subject(env, [run] if run else [], given_gamma(gamma, half_life), options)
    return evaluate_on(
        subject.factory, chosen, episodes, subject.gamma, seed, sample, baseline, run
    )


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
    play = _play_endless_scene if factory.is_unity else _play_scenarios
    policies: list[Playable] = [policy, "random"] if baseline else [policy]
    gamma, (outcomes, *chance) = play(factory, policies, episodes, gamma, seed, sample)
    if run and not sample and factory.name == run.env:
        _warn_if_below_training(outcomes, run, factory)
    result = summarise(outcomes, gamma)
    return replace(result, random=summarise(chance[0], gamma)) if chance else result


def summarise(outcomes: Sequence[Outcome], gamma: float) -> Evaluation:
    figures, sums = Figures([outcomes]), _episode_sums(outcomes)
    kpis = {name: figures.samples(name)[0] for name in figures.columns if name not in MEASURES}
    for name, values in kpis.items():
        if missing := np.count_nonzero(np.isnan(values)):
            warn(f"the KPI {name!r} is NaN or was never recorded in {missing} scenarios, left out")
    return Evaluation(
        episodes=len(outcomes),
        gamma=gamma,
        discounted_return=estimate_mean(linearised(sums["discounted"], sums["episodes"])),
        plain_return=estimate_mean(linearised(sums["reward"], sums["episodes"])),
        reward_rate=estimate_mean(linearised(sums["reward"], sums["time"])),
        score=estimate_mean(linearised(sums["score"], sums["episodes"])),
        kpis={name: estimate_mean(values) for name, values in kpis.items()},
        is_one_scenario=len(outcomes) > 1 and are_all_the_same(outcomes),
    )


def episode_scores(outcomes: Sequence[Outcome]) -> Array:
    """For each scenario that has any, the mean score of its episodes, as training counts them."""
    sums = [each.by_episodes for each in outcomes if each.is_whole]
    return np.array([each.score / each.episodes for each in sums if each.episodes])


def _episode_sums(outcomes: Sequence[Outcome]) -> dict[str, Array]:
    """A scenario with one agent, or with no decision, is one episode with the scenario's totals."""
    rows = [
        each.by_episodes
        if each.agents > 1 and each.by_episodes.episodes
        else (1, each.duration, each.plain_return, each.discounted_return, each.score)
        for each in outcomes
    ]
    return dict(zip(EpisodeSums._fields, np.array(rows, float).T, strict=True))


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
        or header.closing  # its training episodes were not the policy's own
        or to_json(header.env_options) != to_json(factory.stored_options)
    ):
        return
    if len(scores := episode_scores(outcomes)) and falls_far_short(scores, trained):
        warn(GREEDY_FALLS_SHORT.format(scores.mean(), trained.mean()))


def _play_scenarios(
    factory: EnvFactory,
    policies: list[Playable],
    count: int,
    gamma: float | None,
    seed: int,
    sample: bool,
) -> tuple[float, list[list[Outcome]]]:
    with ScenarioPool(factory, gamma, copies=count if count < COPIES else None) as pool:
        seeds, actors = (
            scenario_seeds(seed, range(count)),
            [actor_for(p, pool.local) for p in policies],
        )
        try:
            return pool.local.gamma, pool.play(
                [ScenarioJob(a, seeds, sample=sample, by_episodes=True) for a in actors]
            )
        except RuleError as error:
            if not isinstance(own := error.__cause__, Exception):
                raise
            own.add_note(str(error))
        raise own  # as it was raised, for a caller that catches its rule's errors


def _play_endless_scene(
    factory: EnvFactory,
    policies: list[Playable],
    count: int,
    gamma: float | None,
    seed: int,
    sample: bool,
) -> tuple[float, list[list[Outcome]]]:
    with closing(factory.open(1)) as source:
        discount = choose_gamma(gamma, declared=source.metadata.get("gamma"))
        actors = [actor_for(policy, source) for policy in policies]
        return discount, [
            play_episodes(source, count, discount, seed, a, sample or isinstance(a, RandomActor))
            for a in actors
        ]
