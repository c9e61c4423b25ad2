"""Contenders that train side by side: some take their turns in helpers, ahead of time.

A helper writes down what happens. When the turn comes, that is recorded here just as if it had
been taken here, so the run is the same on any number of cores.
"""

import math
import pickle
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import IO, Any, TypeAlias

from threadpoolctl import threadpool_limits

from sojourn.core.generators import seed_globals
from sojourn.core.transitions import Transitions
from sojourn.learn.learner import Learner
from sojourn.learn.replay_learner import ReplayLearner
from sojourn.learn.team import kind_of
from sojourn.scenarios.remote import wait_for
from sojourn.sources.collector import Collector
from sojourn.sources.factory import EnvFactory
from sojourn.sources.packing import pack, portable
from sojourn.training.budget import Allotment, OwnTurn, Turn
from sojourn.training.priced_rewards import PricedRewards
from sojourn.training.session import Session
from sojourn.training.staggering import Stagger, stagger_for
from sojourn.training.updates import Updates

_Trained: TypeAlias = tuple[Learner, PricedRewards | None]


def turn_seed(learner: Learner) -> int:
    """For a contender's envs. It does not depend on what the others have done."""
    return int(learner.rng.integers(2**30))


def on_one_thread() -> Any:
    """Matrix products then round alike in every process, and leave the other cores alone."""
    return threadpool_limits(1, "blas")


class TurnsAhead:
    """Use `turns_ahead`."""

    def __init__(self, session: Session, stack: ExitStack) -> None:
        self._session, self._stack = session, stack
        self._futures: dict[Learner, tuple[Future[Any], Path]] = {}
        config = session.config
        is_steered = config.evaluate_every or config.stop_at is not None or config.goals.limits
        self._is_possible = not (is_steered or config.options["callbacks"])

    @property
    def helpers(self) -> int:
        return self._session.pool.spare_cores.count * self._is_possible

    @cached_property
    def _folder(self) -> Path:
        folder = tempfile.TemporaryDirectory(prefix="sojourn-", ignore_cleanup_errors=True)
        return Path(self._stack.enter_context(folder))

    def suits(self, learner: Learner) -> bool:
        """A population has all the cores in its own turn, and a replay is too large to send."""
        return not learner.has_population() and not issubclass(kind_of(learner), ReplayLearner)

    def offer(self, learner: Learner, allotment: Allotment) -> None:
        """The next helper that is free takes it, unless the turn has come by then."""
        session, config = self._session, self._session.config
        if learner in self._futures or not (self.helpers and self.suits(learner)):
            return
        envs = config.envs_for(kind_of(learner))
        stagger = stagger_for(session, OwnTurn(session.training, allotment), envs)
        learner.objective.warmup = config.goals.warmup
        trained = learner, session.pricing.rewards_for(learner)
        with suppress(Exception):  # what cannot be sent stays here
            task = pack(
                partial(_take_turn, trained, portable(config.factory), envs, stagger, allotment)
            )
            path = self._folder / str(id(learner))
            self._futures[learner] = (
                session.pool.spare_cores.submit("call_with_file", task, str(path)),
                path,
            )

    def take(self, learner: Learner, train_here: Callable[[], None]) -> Learner:
        """The learner after its turn, which is another object if a helper has taken that."""
        session, (future, path) = self._session, self._futures.pop(learner, (None, None))
        if not (future and path) or future.cancel():
            train_here()
            return learner
        wait_for(future, session.recorder.attend)
        if not (trained := session.pool.spare_cores.result_or(future, train_here)):
            return learner
        session.pricing.hand_over(learner, *trained)
        session.turn_to(trained[0])
        with path.open("rb") as file:
            while file.peek(1):
                is_batch = isinstance(event := pickle.load(file), Transitions)
                (session.recorder.record if is_batch else session.recorder.after_learning)(event)
        path.unlink()
        return session.training.learner


@contextmanager
def turns_ahead(session: Session) -> Iterator[TurnsAhead]:
    with ExitStack() as stack, on_one_thread():
        yield TurnsAhead(session, stack)


@dataclass
class _Meter:
    decisions: int = 0
    seconds: float = 0.0
    stopping: bool = False


def _take_turn(
    trained: _Trained,
    factory: EnvFactory,
    envs: int,
    stagger: Stagger,
    allotment: Allotment,
    file: IO[bytes],
) -> _Trained:
    """In a helper: `train_by_steps`, with each batch and each update's figures going to `file`."""
    (learner, rewards), meter, began = trained, _Meter(), time.monotonic()
    budget, updates = Turn(meter, allotment), Updates(learner, rewards, stagger.first_batch)
    seed_globals(seed := turn_seed(learner))
    with closing(factory.open_to_train(envs)) as source, on_one_thread():
        source.stagger(stagger.interval)
        collector = Collector(source, learner.objective, seed)
        while not budget.is_over:
            wanted, deadline = min(updates.wanted, budget.decisions_left), began + allotment.seconds
            while collector.completed < wanted and time.monotonic() < deadline:
                collector.advance(learner.actor, learner.rng)
            pickle.dump(batch := collector.flush(), file)
            meter.decisions, meter.seconds = meter.decisions + len(batch), time.monotonic() - began
            updates.add(batch)
            if updates.is_due(budget.progress):
                pickle.dump(figures := updates.learn(budget.progress, None), file)
                meter.stopping = not math.isfinite((figures or {}).get("loss", 0))
    return trained
