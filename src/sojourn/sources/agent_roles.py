"""Which role each agent of a PettingZoo env has: the one that is named, or that of its spaces."""

from collections.abc import Hashable, Mapping, Sequence
from fnmatch import fnmatchcase
from typing import Any

from sojourn.core.errors import InputError
from sojourn.sources.roles import NO_ROLE
from sojourn.spaces.roles import RoleSpaces


class AgentRoles:
    """`named` has for some roles the names of their agents, which may hold `*`."""

    def __init__(
        self, env: Any, agents: Sequence[Hashable], named: Mapping[str, Sequence[str]]
    ) -> None:
        self._named, self._roles = named, dict[Hashable, str]()
        groups: list[list[Hashable]] = []  # of the others, by their spaces
        for agent in agents:
            if role := self._named_role(agent):
                self._roles[agent] = role
                continue
            alike = (each for each in groups if _spaces(env, each[0]) == _spaces(env, agent))
            group = next(alike, [])
            groups += [group] * (not group)
            group.append(agent)
        for role in (role for role in named if role not in self._roles.values()):
            known = ", ".join(map(str, agents[:20]))
            raise InputError(f"the role {role!r} matches no agent; the agents are {known}")
        for group in groups:
            role = self._name_for(group, groups) if named or len(groups) > 1 else NO_ROLE
            self._roles |= dict.fromkeys(group, role)
        self._models = {role: agent for agent, role in reversed(self._roles.items())}
        self.spaces = {role: _spaces(env, self._models[role]) for role in self._roles.values()}
        for agent, role in self._roles.items():
            self._check(env, agent, role)

    def of(self, env: Any, agent: Hashable) -> str:
        """An agent that was not known at the start must fit a role that was."""
        if agent not in self._roles:
            alike = (role for role, own in self.spaces.items() if own == _spaces(env, agent))
            role = self._named_role(agent) or next(alike, next(iter(self.spaces)))
            self._check(env, agent, role)
            self._roles[agent] = role
        return self._roles[agent]

    def _named_role(self, agent: Hashable) -> str | None:
        for role, patterns in self._named.items():
            if any(each == str(agent) or fnmatchcase(str(agent), each) for each in patterns):
                return role
        return None

    def _name_for(self, group: list[Hashable], groups: list[list[Hashable]]) -> str:
        """What their names share, as "agent" for agent_0 and agent_1; or else the first's own."""

        def stem(agents: list[Hashable]) -> str:
            stems = {str(agent).rstrip("0123456789").rstrip("_- ") for agent in agents}
            return stems.pop() if len(stems) == 1 else ""

        taken = ["", *self._named, *(stem(each) for each in groups if each is not group)]
        name = str(group[0]) if stem(group) in taken else stem(group)
        return f"{name} (other)" if name in self._named else name

    def _check(self, env: Any, agent: Hashable, role: str) -> None:
        who = "all agents" if role == NO_ROLE else f"the agents of the role {role!r}"
        for name, ours, its in zip(
            RoleSpaces._fields, self.spaces[role], _spaces(env, agent), strict=True
        ):
            if ours != its:
                raise InputError(
                    f"{who} share one policy, so they need the same {name}: agent "
                    f"{self._models[role]!r} has {ours}, but {agent!r} has {its}"
                )


def _spaces(env: Any, agent: Hashable) -> RoleSpaces:
    return RoleSpaces(env.observation_space(agent), env.action_space(agent))
