"""The first decisions of a policy in one scenario, for a report to draw."""

from bisect import bisect_left
from dataclasses import replace
from typing import NamedTuple

from gymnasium.spaces import Discrete

from sojourn.scenarios.jobs import ScenarioJob, Watched
from sojourn.scenarios.pool import ScenarioPool
from sojourn.spaces.candidates import RowIndex
from sojourn.spaces.roles import RoleSpaces, describe_decisions

_DECISIONS = 200
_SET_SIZES = 1, 3, 9
_SET_LABELS = "the only candidate", "one of 2 or 3", "one of 4 to 9", "one of 10 or more"


class Action(NamedTuple):
    """One decision on a timeline."""

    agent: int
    start: float
    duration: float
    label: str
    reward: float
    option: int | None  # its place among the actions, where those are one list


def timeline_of(pool: ScenarioPool, job: ScenarioJob) -> list[Action]:
    player, actions = pool.local, list[Action]()
    space, spaces = player.action_space, RoleSpaces(player.observation_space, player.action_space)

    def note(watched: Watched) -> None:
        batch = watched.batch
        if watched.opens:
            actions.clear()
        columns = batch.stream, watched.start, batch.duration, batch.reward
        labels = describe_decisions(batch, spaces, player.names)
        rows = zip(labels, *(column.tolist() for column in columns), strict=True)
        for row, (label, agent, start, duration, reward) in enumerate(rows):
            option = int(batch.action[row] - space.start) if isinstance(space, Discrete) else None
            if isinstance(space, RowIndex):  # a row's number would mean nothing to a reader
                option = bisect_left(_SET_SIZES, len(batch.obs["candidates"][row]))
                label = _SET_LABELS[option]
            actions.append(Action(agent, start, duration, label, reward, option))

    pool.play([replace(job.part(0, 1), most_decisions=_DECISIONS, is_final=False)], watch=note)
    return actions
