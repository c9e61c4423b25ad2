"""A look at a finished training, for results that mean less than they seem to."""

import math
import warnings
from collections.abc import Sequence

import numpy as np

from sojourn.analysis.evaluate import GREEDY_FALLS_SHORT, episode_scores, falls_far_short, summarise
from sojourn.core.errors import SojournWarning, warn
from sojourn.core.nested import leaves
from sojourn.learn.algorithms import ALGORITHMS
from sojourn.learn.team import Team, kind_of
from sojourn.scenarios.batches import count_scenarios
from sojourn.scenarios.jobs import ScenarioJob, scenario_seeds
from sojourn.scenarios.outcomes import Outcome
from sojourn.spaces.structure import parts_of
from sojourn.store.header import ClosingCheck
from sojourn.training.session import Session
from sojourn.training.training import Training

_SHARE_TO_SUMMARISE = 0.05
_SHARE_OF_DECISIONS = 0.015
_MOST_DECISIONS = 10_000  # in a few copies each costs far more than in training
_EPISODES = 8
_MANY_PARTS = 20
_LONG_EPISODE = 10_000


def diagnose(session: Session, outcomes: Sequence[Outcome]) -> None:
    """`outcomes` are those of the chosen checkpoint in the verdict, if there is one."""
    training, config = session.training, session.config
    _summarise_on_whole_scenarios(session, outcomes)
    _point_to_agents_for_like_parts(session)
    _warn_if_never_evaluated(training)
    _advise_average_if_endless(session)
    if not session.recorder.updates:
        _warn_if_never_updated(training)
    elif isinstance(team := training.learner, Team):
        _warn_of_idle_roles(team)
    elif config.factory.can_reopen and not (
        config.plays_scenarios or config.against or config.goals.limits
    ):
        _warn_if_greedy_falls_short(session)


def _summarise_on_whole_scenarios(session: Session, outcomes: Sequence[Outcome]) -> None:
    """The scores of training are then those of other policies, and may be cut short."""
    training = session.training
    if not (session.config.plays_scenarios or session.config.goals.limits):
        return
    has_played = training.learner.has_population() or session.evaluator.best
    length = session.batches.pilot.decisions if has_played and not outcomes else math.inf
    if length <= training.decisions / 4:
        count = min(count_scenarios(_SHARE_TO_SUMMARISE * training.decisions, length, 2), 100)
        outcomes = _play(session, range(count), 20 * length)
    if not outcomes or not all(each.is_whole for each in outcomes):
        return
    with warnings.catch_warnings(action="ignore", category=SojournWarning):
        result = summarise(outcomes, session.header.gamma)
    closing = ClosingCheck(
        decisions=training.decisions,
        scenarios=len(outcomes),
        score=result.score.mean,
        discounted_return=result.discounted_return.mean,
        reward_rate=result.reward_rate.mean,
        kpis={name: each.mean for name, each in result.kpis.items()},
    )
    training.writer.update_header(closing=closing)


def _play(session: Session, numbers: range, most_decisions: float) -> list[Outcome]:
    seeds = scenario_seeds(session.config.seed, numbers, "closing check")
    job = ScenarioJob(
        session.evaluator.chosen.actor,
        seeds,
        warmup=session.config.goals.warmup,
        most_decisions=most_decisions,
        is_final=False,
    )
    with session.training.off_the_clock():
        return session.pool.play([job])[0]


def _advise_average_if_endless(session: Session) -> None:
    training, header = session.training, session.header
    stated = header.options.gamma, header.options.objective, training.metadata.get("gamma")
    is_by_default = header.objective == "discounted" and stated == (None, None, None)
    has_seen_enough = training.episodes >= _EPISODES or training.decisions >= _LONG_EPISODE
    is_discounting = not training.learner.has_population()
    if is_by_default and is_discounting and has_seen_enough and not training.has_terminated:
        warn(
            f"no episode terminated and no gamma was given, so the default of {header.gamma:g} "
            "set how far the policy looks ahead. If the task is endless, try --objective average; "
            "if that gamma is right, state it"
        )


def _point_to_agents_for_like_parts(session: Session) -> None:
    space = session.source.action_space
    if (parts := max(np.prod(part.shape) for part in leaves(parts_of(space)))) > _MANY_PARTS:
        warn(
            f"an action has {parts} like parts, and one total cannot tell a learner which of them "
            "did well. If they are products, machines or the like, make each an agent with its own "
            "features and costs, so that all share one small policy; docs/models.md has an example"
        )


def _warn_if_never_updated(training: Training) -> None:
    learner = training.learner
    if learner.has_population():
        warn(
            f"{training.config.algo} finished no generation, so the policy is as it was: each of "
            "its members must play a scenario, and the budget ran out "
            f"after {training.decisions:,} decisions; raise --decisions, or set a horizon"
        )
    elif kind_of(learner) in ALGORITHMS.values():  # a user's own need not tell of its updates
        warn(
            f"{training.config.algo} made no update, so the policy is as it was: the budget ran "
            f"out after {training.decisions:,} decisions in {learner.problem.copies:,} envs, "
            "before it had enough to learn from; raise --decisions, or lower --envs"
        )


def _warn_of_idle_roles(team: Team) -> None:
    for role in (role for role in team.members if role not in team.has_learned):
        warn(
            f"the role {role!r} decided too seldom for any update, so its policy is as it was; "
            "raise --decisions, or hold it to a rule with --fixed"
        )


def _warn_if_never_evaluated(training: Training) -> None:
    if (period := training.config.evaluate_every) and period > training.decisions:
        warn(f"the budget ran out before the first evaluation, due after {period:,} decisions")


def _warn_if_greedy_falls_short(session: Session) -> None:
    """Play a few greedy scenarios, if a small share of the decisions so far pays for three."""
    training, outcomes = session.training, list[Outcome]()
    scores = np.array(training.recent_scores)
    allowance = min(_SHARE_OF_DECISIONS * training.decisions, _MOST_DECISIONS)
    if len(scores) < 10 or allowance < 3 * training.decisions / training.episodes:
        return
    for numbers in (range(3), range(3, _EPISODES)):
        if (left := allowance - sum(each.decisions for each in outcomes)) >= len(numbers):
            outcomes += _play(session, numbers, left // len(numbers))
    if len(greedy := episode_scores(outcomes)) > 1 and falls_far_short(greedy, scores):
        warn(GREEDY_FALLS_SHORT.format(greedy.mean(), scores.mean()))
