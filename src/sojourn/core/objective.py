"""The objective: what rewards and time are worth to a learner."""

import math

import numpy as np

from sojourn.core.discount import RewardTiming, discounted_rewards, log_of
from sojourn.core.errors import InputError, unknown_name
from sojourn.core.nested import Array, Nested, concatenate, grown, put, take
from sojourn.core.transitions import Transitions, by_stream, count_streams
from sojourn.core.wild import tamed_sum

OBJECTIVES = ("discounted", "average")

# Of what follows an average action. With none, time would be free where episodes never end.
_LEAST_DISCOUNT = 1e-7
_RATE_MEMORY = 10_000  # decisions
_RATE_STEP = 0.5
_STARTS_KEPT = 64


class Objective:
    """Turns rewards and durations into sums and factors, so that no learner handles gamma.

    The target of a decision is `sums + factors * V(next_obs)`.

    Attributes:
        gamma: the discount per unit of time.
        is_average: whether the aim is the reward per unit of time in the long run.
    """

    is_average = False
    warmup = 0.0  # the time at the start of each scenario that no learner is shown

    def __init__(self, gamma: float) -> None:
        self.gamma = gamma
        self.decisions, self.elapsed = 0, 0.0

    def terms(self, batch: Transitions) -> tuple[Array, Array]:
        """For each decision, what it earned and the weight of what follows.

        sums    = its rewards, discounted to its start
        factors = gamma ** duration, or 0 after a termination
        """
        return batch.discounted_reward, self.factors(batch.duration) * ~batch.terminated

    def correct_rate(self, td_errors: Array, durations: Array) -> float:
        """Under the average objective, move the rate toward the one that these errors point to.

        A learner that explores should call it, since the rate is otherwise that of its exploring.

        Returns:
            The change: each error falls by that much for each unit of its duration.
        """
        return 0.0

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
        if self.gamma == 1:
            return reward
        return discounted_rewards(self.gamma, reward, duration, timing, events)

    def observe(self, durations: Array) -> None:
        self.elapsed += tamed_sum(durations, self.elapsed / (self.decisions or 1))
        self.decisions += len(durations)

    def for_learner(self, batch: Transitions) -> Transitions:
        """Consecutive batches, as a learner should see them."""
        return batch

    def state(self) -> Array:
        return np.array([self.decisions, self.elapsed], np.float64)

    def load_state(self, state: Array) -> None:
        self.decisions, self.elapsed = int(state[0]), float(state[1])


class AverageObjective(Objective):
    """The reward per unit of time in the long run. Values are relative to each other.

    sums    = reward - rate * duration
    factors = 1, since a termination leads on to the next start

    Attributes:
        rate: the estimate of that reward.
    """

    is_average = True

    def __init__(self) -> None:
        super().__init__(1.0)
        self.rate, self._is_corrected = 0.0, False
        self._recent = RecentRate()
        self._is_under_way = np.zeros(0, bool)  # for each stream
        self._starts: tuple[Nested, Array] | None = None  # observations, and masks or no columns

    def terms(self, batch: Transitions) -> tuple[Array, Array]:
        return batch.reward - self.rate * batch.duration, self.factors(batch.duration)

    def correct_rate(self, td_errors: Array, durations: Array) -> float:
        # A batch that happens to take next to no time would call for a huge change.
        time = max(float(durations.mean()), self.mean_duration / 2)
        change = _RATE_STEP * float(td_errors.mean()) / time
        self.rate, self._is_corrected = self.rate + change, True
        return change

    def factors(self, durations: Array) -> Array:
        return np.ones(len(durations))

    def for_learner(self, batch: Transitions) -> Transitions:
        """A termination becomes a truncation whose next observation is a recent start."""
        if not self._is_corrected:
            self._recent.add(batch.reward.sum(), batch.duration.sum(), len(batch) / _RATE_MEMORY)
            self.rate = self._recent.rate or 0.0
        self._note_starts(batch)
        (ends,) = batch.terminated.nonzero()
        if not len(ends):
            return batch
        assert self._starts
        batch, (obs, masks) = batch[np.arange(len(batch))], self._starts
        picks = -1 - np.arange(len(ends)) % len(masks)
        put(batch.next_obs, ends, take(obs, picks))
        if batch.next_mask is not None:
            batch.next_mask[ends] = masks[picks] if masks.size else True
        batch.restarted = batch.terminated.copy()
        batch.truncated[ends], batch.terminated[ends] = True, False
        return batch

    def state(self) -> Array:
        return np.append(super().state(), [self.rate, self._is_corrected])

    def load_state(self, state: Array) -> None:
        super().load_state(state)
        self.rate, self._is_corrected = float(state[2]), bool(state[3])

    def _note_starts(self, batch: Transitions) -> None:
        order = by_stream(batch.stream)
        streams, goes_on = batch.stream[order], ~batch.ended[order]
        self._is_under_way = grown(self._is_under_way, count_streams(streams))
        is_first = np.diff(streams, prepend=-1) != 0
        follows = np.where(is_first, self._is_under_way[streams], np.roll(goes_on, 1))
        self._is_under_way[streams] = goes_on  # each stream's last row has the last word
        if len(rows := np.sort(order[~follows])):
            masks = np.zeros((len(rows), 0), bool) if batch.mask is None else batch.mask[rows]
            starts = take(batch.obs, rows), masks
            if self._starts and self._starts[1].shape[1:] == masks.shape[1:]:
                starts = concatenate([self._starts, starts])
            self._starts = take(starts, slice(-_STARTS_KEPT, None))


class RecentRate:
    """Reward per unit of time, with older decisions fading."""

    def __init__(self) -> None:
        self._reward = self._time = 0.0

    def add(self, reward: float, time: float, fading: float) -> None:
        kept = math.exp(-fading)
        self._reward, self._time = kept * self._reward + reward, kept * self._time + time

    @property
    def rate(self) -> float | None:
        return float(self._reward / self._time) if self._time else None


def choose_objective(given: object, has_gamma: bool, declared: object = None) -> str:
    """The user's choice, which a gamma also makes; else the one that the environment declares."""
    for name in (given, declared):
        if name is not None and name not in OBJECTIVES:
            raise unknown_name("objective", name, OBJECTIVES)
    if given == "average" and has_gamma:
        raise InputError(
            'the objective "average" weighs all times alike, so it takes no gamma or half_life'
        )
    return str(given or (None if has_gamma else declared) or "discounted")


def objective_for(name: str, gamma: float) -> Objective:
    return AverageObjective() if name == "average" else Objective(gamma)
