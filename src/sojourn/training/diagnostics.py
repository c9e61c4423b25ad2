"""A look at a finished training, for results that mean less than they seem to."""

from contextlib import closing

import numpy as np

from sojourn.analysis.evaluate import GREEDY_FALLS_SHORT, falls_far_short
from sojourn.core.episodes import EpisodeTotals
from sojourn.core.errors import warn
from sojourn.core.generators import seeded_globals
from sojourn.learn.algorithms import ALGORITHMS
from sojourn.learn.nets.runtime import torch_at_work
from sojourn.learn.search import Search
from sojourn.learn.team import SearchingTeam, Team, kind_of
from sojourn.sources.collector import Collector
from sojourn.training.session import Session
from sojourn.training.training import Training

_SHARE_OF_DECISIONS = 0.015
_MOST_DECISIONS = 10_000  # in one copy each costs far more than in training
_EPISODES = 8
_LONG_EPISODE = 10_000


def diagnose(session: Session) -> None:
    training, config = session.training, session.config
    _warn_if_never_evaluated(training)
    _advise_average_if_endless(session)
    if not session.reports.updates:
        _warn_if_never_updated(training)
    elif isinstance(team := training.learner, Team):
        _warn_of_idle_roles(team)
    elif config.factory.can_reopen and not (config.plays_scenarios or config.against):
        with torch_at_work(), seeded_globals(seed := session.seed_for("evaluation")):
            _warn_if_greedy_falls_short(training, seed)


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


def _warn_if_greedy_falls_short(training: Training, seed: int) -> None:
    """Play a few greedy episodes, if a small share of the decisions so far pays for three."""
    scores = np.array(training.recent_scores)
    allowance = min(_SHARE_OF_DECISIONS * training.decisions, _MOST_DECISIONS)
    if len(scores) < 10 or allowance < 3 * training.decisions / training.episodes:
        return
    objective, greedy = training.learner.objective, list[float]()
    with closing(training.config.factory.open(1)) as source:
        collector, totals = Collector(source, objective, seed), EpisodeTotals(objective.gamma)
        while allowance > 0 and len(greedy) < _EPISODES:
            batch = collector.step(training.actor)
            allowance -= max(len(batch), 1)
            greedy += totals.add(batch)["score"].tolist()
    if len(greedy) > 1 and falls_far_short(np.array(greedy), scores):
        warn(GREEDY_FALLS_SHORT.format(np.mean(greedy), scores.mean()))
