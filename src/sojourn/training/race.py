"""`algo="auto"`: each learner that applies gets a share of the budget, and the best the rest."""

import math
from collections.abc import Callable

import numpy as np

from sojourn.core.nested import Array
from sojourn.learn.algorithms import name_of
from sojourn.learn.auto import contenders
from sojourn.learn.checkpoint import Diverged, load_learner
from sojourn.policy.checkpoint import algo_in, read_checkpoint
from sojourn.scenarios.batches import Batch
from sojourn.scenarios.criterion import Figures
from sojourn.scenarios.intervals import estimate_mean
from sojourn.scenarios.outcomes import MEASURES
from sojourn.store.header import RaceResult
from sojourn.store.reader import RunReader
from sojourn.training.budget import BudgetShare
from sojourn.training.session import Session

SHARE_TO_LEARN, SHARE_TO_JUDGE = 0.09, 0.02  # of the budget, for each contender
_LEAST_SCENARIOS = 12
_ENOUGH_TO_SEARCH = 300_000  # decisions
_CLEAR_CORRELATION = 2.5  # standard errors


class Race:
    """A contender's own checkpoint marks its turn as done, so a race can be resumed anywhere."""

    def __init__(self, session: Session) -> None:
        self._session, config = session, session.config
        entries = contenders(session.problem, config.budget.decisions)
        self._learners = {name_of(k): session.new_learner(k, s) for k, s in entries.items()}
        self._result = config.resumed.race if config.resumed else None
        self._done: set[str] = set()
        self._begun: set[str] = set()
        session.turn_to(next(iter(self._learners.values())))

    @property
    def contenders(self) -> list[str]:
        return list(self._learners)

    def restore(self, reader: RunReader) -> None:
        for name, learner in self._learners.items():
            if saved := reader.checkpoint(name):
                load_learner(learner, saved.tensors)
                self._done.add(name)
        if (latest := reader.checkpoint("latest")) and (
            name := algo_in(read_checkpoint(latest.tensors))
        ) in self._learners:
            load_learner(self._learners[name], latest.tensors)
            self._session.turn_to(self._learners[name])
            self._begun.add(name)

    def run(self, begin: Callable[[], None], train: Callable[[BudgetShare], None]) -> None:
        """`begin` readies the current learner, unless it is ready, and `train` trains it."""
        session, training = self._session, self._session.training
        session.evaluator.follows_training = False
        for name in [] if self._result else list(self._learners):
            if name not in self._done and not training.stopping:
                self._take_turn(name, begin, train)
        if training.stopping:
            return
        if not (result := self._result or self._decide(train)):
            return
        self._learners = {result.winner: self._learners[result.winner]}
        self._turn_to(result.winner)
        session.evaluator.follows_training = True
        train(BudgetShare(training, session.config.budget.spent(result.decisions, result.seconds)))

    def _take_turn(
        self, name: str, begin: Callable[[], None], train: Callable[[BudgetShare], None]
    ) -> None:
        training = self._session.training
        self._turn_to(name)
        training.record_event("contender", {"algo": name})
        begin()
        start = training.progress
        if name in self._begun:  # in an earlier session
            start = min(start, len(self._done) * SHARE_TO_LEARN)
        try:
            train(BudgetShare(training, start, min(start + SHARE_TO_LEARN, 1)))
            if not training.stopping:
                training.checkpoint(name)
        except Diverged:
            if len(self._learners) == 1:
                raise
            del self._learners[name]
            training.record_event("diverged", {"algo": name})
        self._session.recorder.interrupt()

    def _turn_to(self, name: str) -> None:
        session = self._session
        if session.training.learner is not self._learners[name]:
            session.recorder.report_the_rest()
            session.training.forget_recent()
            session.turn_to(self._learners[name])

    def _decide(self, train: Callable[[BudgetShare], None]) -> RaceResult | None:
        """On an endless task, a search that loses gets a second turn: it may have stalled, and
        the others seldom get much further. None if training is stopped in that turn.
        """
        training = self._session.training
        result = self._judge(list(self._learners), "race")
        is_endless, budget = result.measure == "reward_rate", BudgetShare(training).decisions
        has_lost = "search" in self._learners and result.winner != "search"
        if has_lost and is_endless and budget >= _ENOUGH_TO_SEARCH:
            self._begun.discard("search")
            self._take_turn("search", lambda: None, train)
            if training.stopping:
                return None
            finalists = [name for name in (result.winner, "search") if name in self._learners]
            first, result = result, self._judge(finalists, "final")
            result.figures = first.figures | result.figures
        training.forget_recent()
        self._turn_to(result.winner)
        training.checkpoint()
        training.writer.update_header(race=result)
        training.record_event("race", result)
        return result

    def _judge(self, names: list[str], title: str) -> RaceResult:
        """Their greedy policies play the same scenarios."""
        session, training = self._session, self._session.training
        learners = [self._learners[name] for name in names]
        self._turn_to(names[-1])
        batches, decisions = session.batches, SHARE_TO_JUDGE * BudgetShare(training).decisions
        batches.prepare(batch := Batch(title, decisions, least_scenarios=_LEAST_SCENARIOS))
        played = Figures(batches.play([learner.actor for learner in learners], batch))
        criterion = batches.criterion
        samples, fitness = criterion.samples(played), criterion.fitness(played)
        figures = [criterion.sign * estimate_mean(own).mean for own in samples]
        winner = choose_winner(names, fitness, samples, BudgetShare(training).decisions)
        if "search" in names and criterion.column not in MEASURES:
            rewards = played.values("plain_return")
            winner = winner if rises_with_reward(samples, rewards) else "search"
        return RaceResult(
            winner=winner,
            measure=criterion.column,
            figures={
                n: f if math.isfinite(f) else None for n, f in zip(names, figures, strict=True)
            },
            decisions=training.decisions,
            seconds=training.seconds,
        )


def choose_winner(names: list[str], fitness: Array, by_scenario: Array, budget: float) -> str:
    """The best; but a lead over search that is smaller than the scenarios' luck will not last.

    Only search is rid of that luck as it learns, so the others are then near their limit.
    """
    best = int(np.nan_to_num(fitness, nan=-np.inf).argmax())
    if "search" in names and budget >= _ENOUGH_TO_SEARCH:
        luck = estimate_mean(by_scenario[best])
        if fitness[best] - fitness[names.index("search")] < luck.high - luck.mean:
            return "search"
    return names[best]


def rises_with_reward(fitness: Array, rewards: Array) -> bool:
    """Whether a KPI clearly does. If not, a learner of the reward can lead in it only by luck."""
    pairs = np.stack([fitness.ravel(), rewards.ravel()])
    pairs = pairs[:, np.isfinite(pairs).all(axis=0)]
    if not pairs.size or not np.ptp(pairs, axis=1).all():
        return False
    return bool(np.corrcoef(pairs)[0, 1] > _CLEAR_CORRELATION / math.sqrt(pairs.shape[1]))
