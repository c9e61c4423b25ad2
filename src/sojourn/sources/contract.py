"""The rules for what an environment reports. Training stops at a breach; `check` lists them."""

import itertools
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple, cast, get_args

import numpy as np
from gymnasium import spaces

from sojourn.core.discount import RewardTiming, discounted_rewards
from sojourn.core.errors import ContractError, unknown_name
from sojourn.core.jit import helper, lean_kernel
from sojourn.core.nested import Array, grown, leaves
from sojourn.core.transitions import count_streams
from sojourn.sources.arrival_log import ArrivalLog
from sojourn.sources.base import Arrivals
from sojourn.spaces.actions import ALL_ALLOWED
from sojourn.spaces.structure import Space, branches_of, choices_of, parts_of

MAX_INSTANT_DECISIONS = 10_000
MAX_REWARD = 1e100  # so that sums of squares stay finite

# The slack admits sums that were rounded in float32.
_SLACK, _LEAST_SLACK = 1e-5, 1e-12
_BRIEF_REPLAY = 40  # steps, which are not worth compiling for
_NO_NUMBERS, _NO_EVENTS = np.zeros(0, np.float32), np.zeros((0, 4))


class Breach(NamedTuple):
    rule: str
    row: int
    message: str


def reward_timing_of(metadata: Mapping[str, Any]) -> RewardTiming:
    timing = metadata.get("reward_timing", "start")
    if timing not in get_args(RewardTiming):
        error = unknown_name('metadata["reward_timing"]', timing, get_args(RewardTiming))
        raise ContractError(str(error))
    return cast(RewardTiming, timing)


def unclaimed_reward(agent: object, amount: float) -> str:
    """The one rule for late pay: it goes to the agent's last action for as long as that is open,
    and else to the score of its next episode. What neither takes gets this warning.
    """
    return (
        f"agent {agent!r} was paid {amount:g} while it had no episode, so that counts in no score "
        "and teaches nothing; pay an agent after its first decision, and end it after its last pay"
    )


class Contract:
    """Watches the arrivals of one source."""

    def __init__(self, observation_space: Space, action_space: Space) -> None:
        self.timed: bool | None = None  # whether the source states durations, once that is known
        self._obs_choices = list(map(choices_of, leaves(parts_of(observation_space))))
        self._has_plain_obs = isinstance(observation_space, spaces.Box) and (
            observation_space.dtype == np.float32
        )
        self._branches = branches = branches_of(action_space)
        self._branch_starts = np.cumsum(branches) - branches
        self._instant_run = np.zeros(0, np.int64)
        self._steps_by_definition = _BRIEF_REPLAY

    def enforce(self, arrivals: Arrivals) -> tuple[int, int]:
        """Returns how many of the rows start an episode, and how many end one.

        `breaches` is the definition. Once steps have become many, a kernel lets the usual pass.
        """
        if self._steps_by_definition:
            self._steps_by_definition -= 1
            self.enforce_on_many(arrivals)
            ended = arrivals.terminated | arrivals.truncated
            return int(arrivals.first.sum()), int(ended.sum())
        obs, mask, events = arrivals.obs, arrivals.mask, arrivals.events
        is_plain = self._has_plain_obs and obs.flags.c_contiguous
        is_usual, starts, ends = _is_usual(
            obs.reshape(-1) if is_plain else _NO_NUMBERS,
            arrivals.stream,
            arrivals.first,
            arrivals.reward,
            arrivals.duration,
            arrivals.timed,
            arrivals.terminated,
            arrivals.truncated,
            ALL_ALLOWED if mask is None or not len(self._branches) else mask,
            _NO_EVENTS if events is None else events,
            self._branches,
            self._instant_run,
            MAX_INSTANT_DECISIONS,
            -1 if self.timed is None else int(self.timed),
        )
        if not is_usual:
            self.enforce_on_many(arrivals)
        elif not is_plain or arrivals.score is not None:
            self._refuse(arrivals, self._observation_breaches(arrivals), _score_breaches(arrivals))
        return starts, ends

    def enforce_on_many(self, arrivals: Arrivals) -> None:
        self._refuse(arrivals, self.breaches(arrivals))

    def _refuse(self, arrivals: Arrivals, *kinds: Iterator[Breach]) -> None:
        for breach in itertools.chain(*kinds):
            raise ContractError(f"{breach.message} (stream {arrivals.stream[breach.row]})")

    def breaches(self, arrivals: Arrivals) -> Iterator[Breach]:
        """At most one for each rule."""
        yield from self._observation_breaches(arrivals)
        if (row := _first_false(abs(arrivals.reward) < MAX_REWARD)) is not None:
            rule = f"it must be finite, and within ±{MAX_REWARD:g}"
            yield Breach("reward", row, f"the reward is {arrivals.reward[row]}; {rule}")
        yield from _score_breaches(arrivals)
        yield from self._duration_breaches(arrivals)
        if arrivals.mask is not None and len(self._branch_starts):
            open_to_choice = np.logical_or.reduceat(arrivals.mask, self._branch_starts, axis=1)
            excused = arrivals.terminated | arrivals.truncated
            if (row := _first_false(open_to_choice | excused[:, None])) is not None:
                yield Breach("mask", row, "the action mask is all false: no action is allowed")
        if arrivals.events is not None:
            yield from _event_breaches(arrivals, arrivals.events)

    def _observation_breaches(self, arrivals: Arrivals) -> Iterator[Breach]:
        for leaf, (sizes, starts) in zip(leaves(arrivals.obs), self._obs_choices, strict=True):
            if len(sizes):
                index = leaf.reshape(-1, len(sizes)) - starts
                if (row := _first_false((index >= 0) & (index < sizes))) is not None:
                    yield Breach("range", row, f"the observation {leaf[row]} is outside its space")
            elif leaf.dtype.kind == "f" and (row := _first_false(np.isfinite(leaf))) is not None:
                found = "NaN" if np.isnan(leaf[row]).any() else "an infinity"
                yield Breach("observation", row, f"the observation holds {found}")

    def _duration_breaches(self, arrivals: Arrivals) -> Iterator[Breach]:
        duration, first = arrivals.duration, arrivals.first
        if self.timed is None and not first.all():
            self.timed = bool(arrivals.timed[~first].any())
        if (row := _first_false((arrivals.timed == self.timed) | first)) is not None:
            message = 'info["duration"] is present on some steps and missing on others'
            yield Breach("missing duration", row, f"{message}; report it on every step")
        for rule, valid in [("finite", np.isfinite(duration)), ("0 or more", ~(duration < 0))]:
            if (row := _first_false(valid | first)) is not None:
                value = "NaN" if np.isnan(duration[row]) else f"{duration[row]:g}"
                sign = "negative: " if rule != "finite" else ""
                message = f'info["duration"] is {sign}{value}; it must be {rule}'
                yield Breach(f"{rule} duration", row, message)
        run = self._count_instants(arrivals.stream, (duration == 0) & ~first)
        if (row := _first_false(run < MAX_INSTANT_DECISIONS)) is not None:
            message = f"{MAX_INSTANT_DECISIONS:,} actions in a row had zero duration"
            yield Breach("stalled clock", row, f"{message}, so the clock never moves on")

    def _count_instants(self, stream: Array, is_instant: Array) -> Array:
        """For each row, how many actions of its stream have lately taken no time."""
        runs = self._instant_run = grown(self._instant_run, count_streams(stream))
        rows, last_lasting = np.arange(len(stream)), np.full(len(runs), -1)
        np.maximum.at(last_lasting, stream[~is_instant], rows[~is_instant])
        runs[last_lasting >= 0] = 0
        runs += np.bincount(stream[rows > last_lasting[stream]], minlength=len(runs))
        return runs[stream]


class OutcomeReader:
    """The contract for rewards and durations alone, for loops that step their envs themselves."""

    def __init__(self, metadata: Mapping[str, Any]) -> None:
        self.timing = reward_timing_of(metadata)
        no_spaces: tuple[Space, Space] = spaces.Tuple([]), spaces.Discrete(1)
        self._log, self._contract = ArrivalLog(*no_spaces), Contract(*no_spaces)

    def read(self, rewards: Iterable[Any], infos: Iterable[Mapping[str, Any]]) -> Arrivals:
        """One step of each env, checked."""
        for stream, (reward, info) in enumerate(zip(rewards, infos, strict=True)):
            events = info.get("reward_events")
            self._log.arrive(stream, (), None, reward, info.get("duration"), events=events)
        outcome = self._log.flush()
        self._contract.enforce(outcome)
        return outcome

    def discounted(self, outcome: Arrivals, gamma: float) -> Array:
        return discounted_rewards(
            gamma, outcome.reward, outcome.duration, self.timing, outcome.events
        )


def _score_breaches(arrivals: Arrivals) -> Iterator[Breach]:
    if arrivals.score is not None and (row := _first_false(~np.isinf(arrivals.score))) is not None:
        yield Breach("score", row, f'info["score"] is {arrivals.score[row]}; it must be finite')


def _event_breaches(arrivals: Arrivals, events: Array) -> Iterator[Breach]:
    rows, (start, end, amount) = events[:, 0].astype(np.intp), events[:, 1:].T
    latest = arrivals.duration[rows] * (1 + _SLACK) + _LEAST_SLACK
    inside = (start >= 0) & (start <= end) & (end <= latest)
    if (line := _first_false(inside)) is not None:
        row = int(rows[line])
        yield Breach(
            "event times",
            row,
            f'info["reward_events"] has an event from {start[line]:g} to {end[line]:g}; '
            f"it must lie within the action's duration, 0 to {arrivals.duration[row]:g}",
        )
    total, magnitude = np.bincount(rows, amount)[rows], np.bincount(rows, abs(amount))[rows]
    adds_up = abs(total - arrivals.reward[rows]) <= _SLACK * magnitude + _LEAST_SLACK
    if (line := _first_false(adds_up & np.isfinite(total))) is not None:
        row = int(rows[line])
        yield Breach(
            "event amounts",
            row,
            f'the amounts in info["reward_events"] add up to {total[line]:g}, '
            f"but the reward is {arrivals.reward[row]:g}",
        )


def _first_false(valid: Array) -> int | None:
    """The first row of `valid` that holds a false."""
    return None if np.count_nonzero(valid) == valid.size else int(np.argwhere(~valid)[0, 0])


@lean_kernel
def _is_usual(
    numbers: Array,
    stream: Array,
    first: Array,
    reward: Array,
    duration: Array,
    timed: Array,
    terminated: Array,
    truncated: Array,
    mask: Array,
    events: Array,
    branches: Array,
    instant_run: Array,
    most_instant: int,
    is_timed: int,
) -> tuple[bool, int, int]:
    """Whether no rule can be broken, and the counts of starts and ends."""
    is_usual, starts, ends = _add_up(events, reward, duration), 0, 0
    for i in range(len(numbers)):
        is_usual &= abs(numbers[i]) < np.float32(np.inf)
    for row in range(len(stream)):
        has_ended = terminated[row] | truncated[row]
        starts, ends = starts + first[row], ends + has_ended
        is_usual &= abs(reward[row]) < MAX_REWARD
        is_usual &= first[row] or (timed[row] == is_timed and 0 <= duration[row] < np.inf)
        is_usual &= stream[row] < len(instant_run) and instant_run[stream[row]] + 1 < most_instant
        choice = 0
        for branch in range(len(branches) if len(mask) else 0):
            is_open = has_ended
            for _ in range(branches[branch]):
                is_open, choice = is_open | mask[row, choice], choice + 1
            is_usual &= is_open
    for row in range(len(stream) if is_usual else 0):
        is_instant = duration[row] == 0 and not first[row]
        instant_run[stream[row]] = instant_run[stream[row]] + 1 if is_instant else 0
    return is_usual, starts, ends


@helper
def _add_up(events: Array, reward: Array, duration: Array) -> bool:
    """Whether the events lie within their actions, and those in a row add up to its reward."""
    are_sound, total, magnitude = True, 0.0, 0.0
    for line in range(len(events)):
        row, amount = int(events[line, 0]), events[line, 3]
        latest = duration[row] * (1 + _SLACK) + _LEAST_SLACK
        are_sound &= 0 <= events[line, 1] <= events[line, 2] <= latest
        total, magnitude = total + amount, magnitude + abs(amount)
        following = events[line + 1, 0] if line + 1 < len(events) else np.inf
        if following != row:
            are_sound &= following > row and magnitude < np.inf
            are_sound &= abs(total - reward[row]) <= _SLACK * magnitude + _LEAST_SLACK
            total = magnitude = 0.0
    return are_sound
