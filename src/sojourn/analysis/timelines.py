"""The first decisions of a policy in one scenario, for a report to draw."""

from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

from gymnasium.spaces import Discrete

from sojourn.core.actor import Actor
from sojourn.scenarios.jobs import ScenarioJob, Watched
from sojourn.scenarios.pool import ScenarioPool
from sojourn.spaces.candidates import RowIndex
from sojourn.spaces.roles import RoleSpaces, describe_decisions, roles_in

_DECISIONS = 200


class Action(NamedTuple):
    """One decision on a timeline."""

    agent: int
    role: str  # empty where all agents have the same one
    start: float
    duration: float
    label: str
    reward: float
    option: int | None  # its place among the actions, where those are one list


def timelines_of(
    pool: ScenarioPool, actors: Mapping[str, Actor], job: ScenarioJob
) -> dict[str, list[Action]]:
    """None for a choice among candidates, whose numbers would mean nothing to a reader."""
    if isinstance(pool.local.action_space, RowIndex):
        return {}
    jobs = {name: replace(job, actor=actor, name=repr(name)) for name, actor in actors.items()}
    return {name: _timeline_of(pool, each) for name, each in jobs.items()}


def _timeline_of(pool: ScenarioPool, job: ScenarioJob) -> list[Action]:
    player, actions = pool.local, list[Action]()
    space, spaces = player.action_space, RoleSpaces(player.observation_space, player.action_space)
    roles = roles_in(*spaces)

    def note(watched: Watched) -> None:
        batch = watched.batch
        if watched.opens:
            actions.clear()
        columns = batch.stream, watched.start, batch.duration, batch.reward
        labels = describe_decisions(batch, spaces, player.names)
        rows = zip(labels, *(column.tolist() for column in columns), strict=True)
        for row, (label, agent, start, duration, reward) in enumerate(rows):
            option = int(batch.action[row] - space.start) if isinstance(space, Discrete) else None
            role = roles[batch.obs["role"][row]] if roles else None
            is_pick = role and isinstance(role.spaces.action_space, RowIndex)
            name = role.name if role else ""
            text = f"{name}: picks the next" if is_pick else label
            actions.append(Action(agent, name, start, duration, text, reward, option))

    pool.play([replace(job.part(0, 1), most_decisions=_DECISIONS, is_final=False)], watch=note)
    return actions
