"""The objective: what rewards and time are worth to a learner."""

import numpy as np

from sojourn.core.discount import RewardTiming, discounted_rewards, log_of
from sojourn.core.nested import Array
from sojourn.core.transitions import Transitions
from sojourn.core.wild import tamed_sum

# Of what follows an average action. With none, time would be free where episodes never end.
_LEAST_DISCOUNT = 1e-7


class Objective:
    """Turns rewards and durations into sums and factors, so that no learner handles gamma.

    The target of a decision is `sums + factors * V(next_obs)`.

    Attributes:
        gamma: the discount per unit of time.
    """

    def __init__(self, gamma: float) -> None:
        self.gamma = gamma
        self.decisions, self.elapsed = 0, 0.0

    def terms(self, batch: Transitions) -> tuple[Array, Array]:
        """For each decision, what it earned and the weight of what follows.

        sums    = its rewards, discounted to its start
        factors = gamma ** duration, or 0 after a termination
        """
        return batch.discounted_reward, self.factors(batch.duration) * ~batch.terminated

    @property
    def mean_duration(self) -> float:
        """The time that an average action takes: the scale to use wherever a default needs one."""
        return self.elapsed / self.decisions if self.elapsed else 1.0

    def factors(self, durations: Array) -> Array:
        rate = min(log_of(self.gamma), -_LEAST_DISCOUNT / self.mean_duration)
        factors: Array = np.exp(rate * durations)
        return factors

    def trace_decay(self, lam: float, durations: Array) -> Array:
        """How much of an eligibility trace outlasts each action, if an average one keeps `lam`."""
        decay: Array = np.exp(log_of(lam) / self.mean_duration * durations)
        return decay

    def value_at_start(
        self, reward: Array, duration: Array, timing: RewardTiming, events: Array | None
    ) -> Array:
        return discounted_rewards(self.gamma, reward, duration, timing, events)

    def observe(self, durations: Array) -> None:
        self.elapsed += tamed_sum(durations, self.elapsed / (self.decisions or 1))
        self.decisions += len(durations)

    def state(self) -> Array:
        return np.array([self.decisions, self.elapsed], np.float64)

    def load_state(self, state: Array) -> None:
        self.decisions, self.elapsed = int(state[0]), float(state[1])
