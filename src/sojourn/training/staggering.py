"""Copies of an env that start one after another, where the time within a scenario matters.

Copies that start together show a learner nothing but mornings at first. By the evening it has
stopped exploring, if the budget reaches the evening at all.
"""

import math
import time
import warnings
from collections.abc import Callable, Sequence
from contextlib import closing, suppress
from functools import partial
from typing import NamedTuple

from sojourn.core.errors import SojournWarning
from sojourn.scenarios.jobs import ScenarioJob, Watch
from sojourn.scenarios.outcomes import Outcome
from sojourn.scenarios.pilot import SHORT_SCENARIO, Pilot
from sojourn.scenarios.pool import ScenarioPool
from sojourn.scenarios.remote import RemotePlayer, RemotePlayers, wait_for
from sojourn.sources.factory import EnvFactory
from sojourn.sources.packing import pack, portable
from sojourn.spaces.actors import RandomActor
from sojourn.training.budget import BudgetShare, Stretch
from sojourn.training.session import Session

_COPIES = 3
_MOST_SHARE = 0.25  # of a budget, for the copies to spread out in
_SHARE_OF_SECONDS = 0.1  # for finding out whether they should


class Stagger(NamedTuple):
    """`interval` is as for `StaggeredStarts`. The first update waits for `first_batch`."""

    interval: float = 0.0
    first_batch: float = 0.0


def stagger_for(session: Session, budget: Stretch, copies: int) -> Stagger:
    if session.staggered_length is None:
        session.staggered_length = _length_if_time_matters(session, copies)
    if not (length := session.staggered_length):
        return Stagger()
    phases = min(max(2 * _MOST_SHARE * budget.decisions // length - 1, 2), copies)
    return Stagger(length / phases, min((phases + 1) * length, budget.decisions) / 2)


def _length_if_time_matters(session: Session, copies: int) -> float:
    """The decisions of a scenario, or else 0. Those that it plays to tell are not recorded."""
    config, training = session.config, session.training
    workers = len(session.client.nthreads()) if session.client else config.workers
    budget = BudgetShare(training).decisions / max(workers, 1)  # since it is all played here
    can_stagger = copies > 1 and config.factory.can_reopen and not config.factory.is_native_vector
    if not can_stagger or budget <= 4 * SHORT_SCENARIO:
        return 0
    seconds = _SHARE_OF_SECONDS * (config.budget.seconds or math.inf)
    arguments = session.header.gamma, config.seed, budget, seconds, not workers
    with training.off_the_clock(), suppress(Exception):  # the env's own errors will come again
        if session.client is None:
            return _look(config.factory, *arguments, lambda: training.stopping)
        # On a cluster, an env that crashes its process must not take the training with it.
        factory = portable(config.factory)
        with closing(RemotePlayers(RemotePlayer, pack((factory, None, 1)), 1)) as players:
            future = players.submit(
                "call", pack(partial(_look, factory, *arguments, lambda: False))
            )
            wait_for(future, partial(_give_up_if, lambda: training.stopping))
            return float(future.result())
    return 0


def _look(
    factory: EnvFactory,
    gamma: float,
    seed: int,
    budget: float,
    seconds: float,
    warns: bool,
    is_stopped: Callable[[], bool],
) -> float:
    deadline = time.monotonic() + seconds
    attend = partial(_give_up_if, lambda: is_stopped() or time.monotonic() > deadline)

    def play(jobs: Sequence[ScenarioJob], watch: Watch | None) -> list[list[Outcome]]:
        with warnings.catch_warnings(action="ignore", category=SojournWarning):
            return pool.play(jobs, watch=watch, attend=attend)

    with ScenarioPool(factory, gamma, copies=_COPIES) as pool:
        probe = ScenarioJob(RandomActor(pool.local.action_space, seed), [])
        pilot = Pilot(play, pool.local, probe, seed)
        pilot.look(budget)
        if pilot.decisions <= SHORT_SCENARIO:
            return 0
        if (matters := pilot.depends_on_time(budget)) is None and warns:
            pilot.warn_of_unseen_times(budget)
        return pilot.decisions if matters else 0


def _give_up_if(is_time: Callable[[], bool]) -> None:
    if is_time():
        raise TimeoutError
