"""A look at a finished training, for results that mean less than they seem to."""

import warnings

import numpy as np

from sojourn.analysis.evaluate import GREEDY_FALLS_SHORT, episode_scores, falls_far_short, summarise
from sojourn.core.errors import SojournWarning, warn
from sojourn.learn.algorithms import ALGORITHMS
from sojourn.learn.search import Search
from sojourn.learn.team import SearchingTeam, Team, kind_of
from sojourn.scenarios.batches import count_scenarios
from sojourn.scenarios.jobs import ScenarioJob, scenario_seeds
from sojourn.scenarios.outcomes import Outcome
from sojourn.store.header import ClosingCheck
from sojourn.training.session import Session
from sojourn.training.training import Training

_SHARE_TO_SUMMARISE = 0.05
_SHARE_OF_DECISIONS = 0.015
_MOST_DECISIONS = 10_000  # in a few copies each costs far more than in training
_EPISODES = 8
_LONG_EPISODE = 10_000


def diagnose(session: Session) -> None:
    training, config = session.training, session.config
    _check_search_on_whole_scenarios(session)
    _warn_if_never_evaluated(training)
    _advise_average_if_endless(session)
    if not session.recorder.updates:
        _warn_if_never_updated(training)
    elif isinstance(team := training.learner, Team):
        _warn_of_idle_roles(team)
    elif config.factory.can_reopen and not (config.plays_scenarios or config.against):
        _warn_if_greedy_falls_short(session)


def _check_search_on_whole_scenarios(session: Session) -> None:
    """A search's own scores are those of its members, on scenarios that may be cut short."""
    training, outcomes = session.training, session.evaluator.verdict_outcomes
    if not isinstance(training.learner, Search | SearchingTeam):
        return
    length = session.batches.pilot.decisions
    if not outcomes and length <= training.decisions / 4:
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
        session.evaluator.chosen, seeds, most_decisions=most_decisions, is_final=False
    )
    with session.training.off_the_clock():
        return session.pool.play([job])[0]


def _advise_average_if_endless(session: Session) -> None:
    training, header = session.training, session.header
    stated = header.options.gamma, header.options.objective, training.metadata.get("gamma")
    is_by_default = header.objective == "discounted" and stated == (None, None, None)
    has_seen_enough = training.episodes >= _EPISODES or training.decisions >= _LONG_EPISODE
    is_discounting = not issubclass(kind_of(training.learner), Search)
    if is_by_default and is_discounting and has_seen_enough and not training.has_terminated:
        warn(
            f"no episode terminated and no gamma was given, so the default of {header.gamma:g} "
            "set how far the policy looks ahead. If the task is endless, try --objective average; "
            "if that gamma is right, state it"
        )


def _warn_if_never_updated(training: Training) -> None:
    learner = training.learner
    if isinstance(learner, Search | SearchingTeam):
        warn(
            "search finished no generation, so the policy is as it was: each of its "
            f"{2 * learner.pairs} members must play a scenario, and the budget ran out "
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
