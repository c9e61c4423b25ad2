"""Saving up decisions until a learner wants them, and preparing them for it."""

from collections.abc import Mapping

from sojourn.core.transitions import Transitions
from sojourn.core.wild import WildRewards
from sojourn.learn.learner import Learner
from sojourn.scenarios.prices import Prices
from sojourn.training.priced_rewards import PricedRewards


class Updates:
    """The first waits for `first_batch` decisions. `rewards` take the place of the env's own."""

    def __init__(self, learner: Learner, rewards: PricedRewards | None, first_batch: float) -> None:
        self._learner, self._rewards, self._first_batch = learner, rewards, first_batch
        self._saved, self._wild, self.count = list[Transitions](), WildRewards(), 0

    @property
    def wanted(self) -> float:
        """How many more decisions, before the next."""
        return max(self._learner.least_batch, self._first_batch) - self.count

    def add(self, batch: Transitions) -> None:
        if batch.in_warmup is not None:
            batch = batch[~batch.in_warmup | batch.terminated]
        self._saved += [batch] * bool(batch)
        self.count += len(batch)

    def is_due(self, progress: float) -> bool:
        return self.wanted <= 0 or (self.count > 0 and progress >= 1)

    def learn(self, progress: float, prices: Prices | None) -> Mapping[str, float] | None:
        learner, batch = self._learner, Transitions.concatenate(self._saved)
        self._saved, self.count, self._first_batch = [], 0, 0
        learner.objective.observe(batch.duration)
        batch = self._wild.tamed(batch)
        batch = self._rewards.priced(batch, prices) if self._rewards else batch
        return learner.learn(learner.objective.for_learner(batch), progress)
