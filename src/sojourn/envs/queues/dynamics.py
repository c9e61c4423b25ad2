"""Any multiclass network, simulated by uniformisation.

Ticks come at a constant rate, and each belongs to one class's arrivals or to one station, which
gets ticks at the rate of its fastest class. A station's tick completes the job in service with the
chance that gives that job its own rate. A tick takes two random numbers whatever the queues hold,
so one seed gives every policy the same arrivals and the same potential completions.
"""

import math

import numpy as np
from gymnasium.spaces import Box, Discrete, MultiDiscrete

from sojourn.core.jit import helper, kernel
from sojourn.core.nested import Array
from sojourn.envs.copies import Copies
from sojourn.envs.queues.networks import LEAVES, Network
from sojourn.envs.splitmix import uniform

DEFAULT_EVENTS = 10_000
_IDLE = -1


class Queues(Copies):
    def __init__(self, count: int, network: Network, length: float | None) -> None:
        choices, by_station = network.choices(), network.classes_by_station()
        classes, stations = len(network.stations), range(1, len(by_station) + 1)
        super().__init__(
            count,
            round(DEFAULT_EVENTS / network.event_rate()) if length is None else length,
            feature_names=[f"queue_{each + 1}" for each in range(classes)],
            action_names=[f"serve_{each + 1}" for each in choices.flat],
            kpi_names=["mean_jobs", *(f"mean_jobs_at_station_{each}" for each in stations)],
        )
        self.metadata["reward_timing"] = "spread"
        self.observation_space = Box(0, np.inf, (classes,), np.float32)
        branches, options = choices.shape
        self.action_space = (
            MultiDiscrete([options] * branches) if branches > 1 else Discrete(options)
        )
        fastest = [network.service_rates[each].max() for each in by_station]
        sources = np.flatnonzero(network.arrival_rates)
        edges = np.cumsum([0, *fastest, *network.arrival_rates[sources]])
        routes = network.stations, network.next_classes, sources
        self._choices, self._model = choices, (edges, network.service_rates, *routes)

    def first_info(self) -> dict[str, Array]:
        return {"action_mask": np.arange(self._choices.size) % self._choices.shape[1] == 0}

    def advance(self, actions: Array) -> tuple[Array, dict[str, Array]] | None:
        count, choices = self.count, self._choices
        rewards, durations = np.empty(count), np.empty(count)
        masks = np.empty((count, choices.size), bool)
        copies = self.state, self.clocks, self.totals, self.streams
        actions = actions.reshape(count, -1)
        if not _advance(*copies, *self._model, choices, actions, rewards, durations, masks):
            return None
        return rewards, {"duration": durations, "action_mask": masks}


@kernel
def _advance(
    queues: Array,
    clocks: Array,
    totals: Array,
    streams: Array,
    edges: Array,
    service_rates: Array,
    stations: Array,
    next_classes: Array,
    sources: Array,
    choices: Array,
    actions: Array,
    rewards: Array,
    durations: Array,
    masks: Array,
) -> bool:
    """Take each copy to its next event. `edges` shares out the ticks: stations, then sources."""
    if actions.min() < 0 or actions.max() >= choices.shape[1]:
        return False
    serving = np.empty(len(edges) - 1 - len(sources), np.int64)
    for row in range(len(queues)):
        _assign(serving, queues, row, stations, choices, actions)
        began, served, joined = clocks[row], _IDLE, LEAVES
        while served == _IDLE and joined == LEAVES:
            clocks[row] -= math.log(1 - uniform(streams, row)) / edges[-1]
            point, owner = uniform(streams, row) * edges[-1], 0
            for edge in range(1, len(edges) - 1):
                owner += point >= edges[edge]
            if owner >= len(serving):
                joined = sources[owner - len(serving)]
            elif serving[owner] != _IDLE and point - edges[owner] < service_rates[serving[owner]]:
                served, joined = serving[owner], next_classes[serving[owner]]

        duration, jobs = clocks[row] - began, 0
        for job_class in range(len(stations)):
            jobs += queues[row, job_class]
            totals[row, 1 + stations[job_class]] += queues[row, job_class] * duration
        totals[row, 0] += jobs * duration
        rewards[row], durations[row] = -jobs * duration, duration

        if served != _IDLE:
            queues[row, served] -= 1
        if joined != LEAVES:
            queues[row, joined] += 1
        _mask(masks, queues, row, choices)
    return True


@helper
def _assign(
    serving: Array, queues: Array, row: int, stations: Array, choices: Array, actions: Array
) -> None:
    """Each station serves the class chosen for it, or else its first class that has a job."""
    for station in range(len(serving)):
        serving[station] = _IDLE
    for job_class in range(len(stations) - 1, -1, -1):
        station = stations[job_class]
        serving[station] = job_class if queues[row, job_class] else serving[station]
    for branch in range(len(choices)):
        chosen = choices[branch, actions[row, branch]]
        station = stations[chosen]
        serving[station] = chosen if queues[row, chosen] else serving[station]


@helper
def _mask(masks: Array, queues: Array, row: int, choices: Array) -> None:
    """A mask must allow something, so a station without jobs is left its first class."""
    branches, options = choices.shape
    for branch in range(branches):
        is_empty = True
        for option in range(options):
            has_jobs = queues[row, choices[branch, option]] > 0
            masks[row, branch * options + option] = has_jobs
            is_empty &= not has_jobs
        masks[row, branch * options] |= is_empty
