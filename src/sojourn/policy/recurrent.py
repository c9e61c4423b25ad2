"""A policy with memory: a gated linear recurrence (De et al., 2024) over what it has met.

    inputs      = the observation's features, the last action, and how long that took
    keep, write = sigmoid(gates(inputs)), gates(inputs)
    next units  = keep * units + sqrt(1 - keep) * write

The heads see the inputs and the units. The gates never see the units, so a whole run of decisions
is learned from at once, and a unit that keeps everything is an exact running sum.

A stream's memory is one row: 1 once it has acted, its last action, and the units. Zeros are the
start of an episode. Below `act`, an observation is a dict of "obs", "memory" and "duration".
"""

import math
from numbers import Real
from typing import Any

import numpy as np

from sojourn.core.actor import Requests
from sojourn.core.errors import InputError
from sojourn.core.nested import Array, Leaf, Nested, grown
from sojourn.core.transitions import Transitions, count_streams
from sojourn.policy.actor_critic import ActorCritic
from sojourn.policy.mlp import MLP
from sojourn.policy.network import NetworkSpec
from sojourn.policy.scaling import Standardize
from sojourn.spaces.candidates import is_choice
from sojourn.spaces.values import read_obs

UNITS = 32
LONGEST_RUN = 32  # decisions that a gradient goes back through
_FIRST_GATES = -3.0, 4.5  # the units begin by keeping from one decision to about ninety
_LARGEST_GATE = 15.0


class RecurrentActorCritic(ActorCritic):
    has_memory = True

    def __init__(self, spec: NetworkSpec) -> None:
        if is_choice(spec.observation_space, spec.action_space):
            raise InputError("memory does not go with Candidates; put the past in their context")
        super().__init__(spec)
        self.gates = MLP([self.input_count - UNITS, *spec.hidden[:1], 2 * UNITS], 0.3, spec.rng)
        self.gates.layers[-1][1][:UNITS] = np.linspace(*_FIRST_GATES, UNITS)
        self.duration_scaling = Standardize((1,))
        self._memories = self.blank_memory(0)  # for each stream

    def parts(self) -> dict[str, Any]:
        return super().parts() | {"gates": self.gates, "duration_scaling": self.duration_scaling}

    @property
    def memory_size(self) -> int:
        return 1 + self.codec.width + UNITS

    @property
    def input_count(self) -> int:
        return self.feature_count + 1 + self.memory_size

    def blank_memory(self, rows: int) -> Array:
        return np.zeros((rows, self.memory_size), np.float32)

    def read_memory(self, obs: Nested, memory: Any, duration: Any) -> Nested:
        """One input, from what a user has carried over."""
        blank = self.blank_memory(1)
        if memory is None:
            return as_input(obs, blank, np.zeros(1))
        row = read_obs(Leaf(blank.dtype, blank.shape[1:]), memory, "the memory")
        if not np.isfinite(row).all():
            raise InputError("the memory holds NaN or an infinity")
        if duration is None:
            _, mean, squares = self.duration_scaling.moments[:, 0].tolist()
            if squares or mean not in (0, 1):
                raise InputError("give duration, the time that the last action took")
        elif not isinstance(duration, Real) or not 0 <= float(duration) < math.inf:
            raise InputError(f"duration must be a time, 0 or more, not {duration!r}")
        return as_input(obs, row[None], np.array([1 if duration is None else duration]))

    def act(
        self, requests: Requests, rng: np.random.Generator | None
    ) -> tuple[Nested, Array | None]:
        """The memo ends with the memory that each decision had, and the last one's duration."""
        assert requests.duration is not None
        self._memories = grown(self._memories, count_streams(requests.stream))
        self._memories[requests.stream[requests.first]] = 0
        seen = as_input(requests.obs, self._memories[requests.stream], requests.duration)
        actions, memo = self.decide(seen, requests.mask, rng)
        self._memories[requests.stream] = self.next_memory(seen, actions)
        return actions, memo

    def decide(
        self, seen: Nested, mask: Array | None, rng: np.random.Generator | None
    ) -> tuple[Nested, Array | None]:
        if rng is None:
            return self.greedy(seen, mask), None
        actions, drawn = self.explore(seen, mask, rng)
        return actions, np.concatenate([drawn, seen["memory"], seen["duration"]], axis=1)

    def next_memory(self, seen: Nested, actions: Nested) -> Array:
        (choices, controls), branches = self.codec.encode(actions), self.codec.branches
        memory = self.blank_memory(len(choices))
        memory[:, 0] = 1
        np.put_along_axis(memory, 1 + choices + (branches.cumsum() - branches), 1, axis=1)
        memory[:, 1 + branches.sum() : -UNITS] = controls
        memory[:, -UNITS:] = self.next_units(self._inputs(seen), seen["memory"])
        return memory

    def next_units(self, inputs: Any, memory: Any) -> Any:
        keep, write = keep_and_write(self.gates(inputs))
        return keep * memory[:, -UNITS:] + write

    def features(self, seen: Nested) -> Array:
        return np.concatenate([self._inputs(seen), seen["memory"][:, -UNITS:]], axis=1)

    def last_step(self, seen: Nested) -> list[Array]:
        """The inputs that follow the observation's features."""
        memory = seen["memory"]
        return [self.duration_scaling(seen["duration"]) * memory[:, :1], memory[:, :-UNITS]]

    def as_seen(self, rollout: Transitions) -> Transitions:
        """The "place" of a row is one more than that of the last, unless it begins a run."""
        assert rollout.memo is not None
        memory, duration = rollout.memo[:, -1 - self.memory_size : -1], rollout.memo[:, -1]
        seen = as_input(rollout.obs, memory, duration)
        after = self.next_memory(seen, rollout.action)
        if rollout.restarted is not None:
            after[rollout.restarted] = 0
        rows = np.arange(len(rollout))
        begins = (memory[:, 0] == 0) | (np.diff(rollout.stream, prepend=-1) != 0)
        begins |= (rows - np.maximum.accumulate(rows * begins)) % LONGEST_RUN == 0
        rollout.obs = seen | {"place": rows + begins.cumsum()}
        rollout.next_obs = as_input(rollout.next_obs, after, rollout.duration)
        return rollout

    def shuffled(self, rollout: Transitions, rng: np.random.Generator) -> Array:
        """Whole runs."""
        runs = rollout.obs["place"] - np.arange(len(rollout))
        return np.argsort(rng.permutation(runs[-1] + 1)[runs], kind="stable")

    def observe(self, seen: Nested) -> None:
        super().observe(seen["obs"])
        if len(durations := seen["duration"][seen["memory"][:, 0] > 0]):
            self.duration_scaling.observe(durations)

    def novelty(self, seen: Nested) -> Array:
        return super().novelty(seen["obs"])

    def _inputs(self, seen: Nested) -> Array:
        return np.concatenate([super().features(seen["obs"]), *self.last_step(seen)], axis=1)


def keep_and_write(gates: Any, xp: Any = np) -> tuple[Any, Any]:
    """`xp` is NumPy, or torch for tensors."""
    lost = 1 / (1 + xp.exp(gates[:, :UNITS].clip(max=_LARGEST_GATE)))
    return 1 - lost, xp.sqrt(lost) * gates[:, UNITS:]


def as_input(obs: Nested, memory: Array, duration: Array) -> dict[str, Nested]:
    """At an episode's start, `duration` may be anything."""
    known = np.where(memory[:, 0] > 0, duration, 0).astype(np.float32)
    return {"obs": obs, "memory": np.ascontiguousarray(memory), "duration": known[:, None]}
