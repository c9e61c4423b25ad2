"""The collector on a source whose streams arrive at their own times."""

import numpy as np
from gymnasium import spaces

from sojourn.core.objective import Objective
from sojourn.sources.arrival_log import ArrivalLog
from sojourn.sources.collector import Collector
from tests.support.collecting import Acting


class Timetable:
    """Each entry of the table lists a step's arrivals: (stream, time, "start" | "go" | "end")."""

    observation_space, action_space = spaces.Box(0, 99, ()), spaces.Discrete(9)
    copies = 1

    def __init__(self, *table):
        self.metadata, self.table, self.last = {}, iter(table), {}

    def reset(self, seed):
        return self.step(None, None)

    def step(self, streams, actions):
        log = ArrivalLog(self.observation_space, self.action_space)
        for stream, time, kind in next(self.table):
            if kind == "start":
                log.start(stream, time)
            else:
                log.arrive(stream, time, None, 1, time - self.last[stream], kind == "end")
            self.last[stream] = time
        return log.flush()


def run(*table):
    """(stream, obs, duration, terminated, memo) of each row. The memo is the step's number."""
    collector, rows = Collector(Timetable(*table), Objective(0.5), 0), []
    for number in range(len(table) - 1):
        b = collector.step(
            Acting(lambda obs, _, n=number: (np.zeros(len(obs), int), np.full(len(obs), n)))
        )
        rows += zip(b.stream, b.obs, b.duration, b.terminated, b.memo, strict=True)
    return rows


def test_an_idle_agent_stays_open_and_keeps_its_old_memo():
    rows = run([(0, 0, "start"), (7, 0, "start")], [(0, 1, "go")], [(0, 3, "end")], [(7, 5, "go")])
    assert rows == [(0, 0, 1, False, 0), (0, 1, 2, True, 1), (7, 0, 5, False, 0)]


def test_an_agent_that_ends_and_decides_in_one_step_closes_its_episode_first():
    rows = run([(0, 0, "start")], [(0, 2, "end"), (0, 10, "start")], [(0, 13, "go")])
    assert rows == [(0, 0, 2, True, 0), (0, 10, 3, False, 1)]


def test_agents_may_join_late():
    rows = run([(0, 0, "start")], [(40, 1, "start")], [(0, 2, "go"), (40, 4, "end")])
    assert rows == [(0, 0, 2, False, 0), (40, 1, 3, True, 1)]
