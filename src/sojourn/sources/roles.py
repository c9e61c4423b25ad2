"""The arrivals of agents that have roles: answered here if a role is fixed, and else joined."""

from collections import defaultdict
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from sojourn.core.actor import Requests
from sojourn.core.errors import ContractError, InputError, unknown_name
from sojourn.core.nested import Array, Nested, take
from sojourn.core.ragged import is_ragged
from sojourn.sources.arrival_log import ArrivalLog
from sojourn.sources.base import Arrivals
from sojourn.sources.fixed_rules import FixedRule
from sojourn.sources.streams import actions_by_stream
from sojourn.spaces.actors import RuleActor, RuleError
from sojourn.spaces.names import fitting_names
from sojourn.spaces.roles import (
    ROLES_KEY,
    Role,
    RoleSpaces,
    blank_of,
    joint_names,
    joint_spaces,
    repeated,
    roles_in,
)

NO_ROLE = ""  # what every agent has, in a source without roles
NAME_KEYS = ("feature_names", "action_names")

_MOST_STEPS_BY_RULES = 100_000


class RoleLogs:
    """An `ArrivalLog` for each role. Its spaces are the joint ones only if several roles learn."""

    def __init__(
        self, by_role: Mapping[str, RoleSpaces], fixed: Mapping[str, FixedRule] | None = None
    ) -> None:
        self.by_role, fixed = dict(by_role), fixed or {}
        for role in fixed.keys() - by_role.keys():
            if NO_ROLE in by_role:
                raise InputError(f"fixed names the role {role!r}, but these agents have no roles")
            raise unknown_name("role", role, by_role)
        self._rules = {}
        for role, rule in fixed.items():
            space = by_role[role].action_space
            self._rules[role] = RuleActor(rule.rule_for(role, space), space)
        self._learning = learning = {k: v for k, v in by_role.items() if k not in fixed}
        self.learning_roles = list(learning)
        if not learning:
            raise InputError("every role is fixed, so none is left to decide; leave one out")
        own = joint_spaces(learning) if len(learning) > 1 else next(iter(learning.values()))
        self.observation_space, self.action_space = own
        self._joined = roles_in(*own)
        self._blank = blank_of(own.observation_space) if self._joined else None
        self.clear()

    def metadata_from(self, own: Mapping[str, Any]) -> Mapping[str, Any]:
        """`own` may have names by role."""
        if NO_ROLE in self.by_role:
            return own
        each = [fitting_names(names_of(role, own), *its) for role, its in self._learning.items()]
        names = joint_names(self._joined, each) if self._joined else each[0]
        given = dict(zip(NAME_KEYS, (names.features, names.actions), strict=True))
        return {**own, **given, ROLES_KEY: list(self._learning)}

    def clear(self) -> None:
        self._logs = {role: ArrivalLog(*own) for role, own in self.by_role.items()}
        self._only = self._logs.get(NO_ROLE)
        self._by_rules: dict[int, Any] = {}  # the actions that fixed roles are waiting for
        self._role_of: dict[int, str] = {}  # for each stream
        self._scores: defaultdict[int, float] = defaultdict(float)

    def __getitem__(self, role: str) -> ArrivalLog:
        return self._logs[role]

    def __len__(self) -> int:
        return sum(map(len, self._logs.values()))

    def flush(self) -> Arrivals:
        """The arrivals since the last flush, but for those of fixed roles."""
        if self._only is not None:
            return self._only.flush()
        self._by_rules = {}
        for name in self._rules:
            if len(self._logs[name]):
                self._answer_by_rule(name, self._logs[name].flush())
        if not self._joined:
            return self._logs[next(iter(self._learning))].flush()
        present = [role for role in self._joined if len(self._logs[role.name])] or self._joined[:1]
        joined = Arrivals.join([self._as_joint(role) for role in present])
        if len(present) > 1 and joined.first.any():  # a stream may pass from one role to another
            return Arrivals.join([joined.select(~joined.first), joined.select(joined.first)])
        return joined

    def first_flush(self, step: Callable[[Array, Nested], Arrivals]) -> Arrivals:
        """After a reset, `step` until an agent that is not fixed asks."""
        arrivals = self.flush()
        for _ in range(_MOST_STEPS_BY_RULES):
            if len(arrivals):
                return arrivals
            arrivals = step(arrivals.stream, None)
        raise ContractError(
            f"in {_MOST_STEPS_BY_RULES:,} steps only fixed roles have asked for a decision, "
            f"and never {' or '.join(self._learning)}"
        )

    def answers(self, streams: Array, actions: Nested) -> dict[int, Any]:
        """By stream, its own action for everyone who asked before the last flush."""
        answers = actions_by_stream(streams, actions)
        if self._joined:
            answers = {stream: each[self._role_of[stream]] for stream, each in answers.items()}
        return answers | self._by_rules if self._by_rules else answers

    def _answer_by_rule(self, role: str, arrivals: Arrivals) -> None:
        asking = Requests(arrivals.obs, arrivals.mask, arrivals.stream, arrivals.first)
        asking = asking.select(~(arrivals.terminated | arrivals.truncated))
        try:
            actions = self._rules[role].act(asking, None)[0] if len(asking) else None
        except RuleError as error:
            raise ContractError(f"the rule of the role {role!r} {error.fault}") from error.__cause__
        self._by_rules |= actions_by_stream(asking.stream, actions)

    def _as_joint(self, role: Role) -> Arrivals:
        arrivals = self._logs[role.name].flush()
        obs = repeated(self._blank, len(arrivals))
        obs["role"][:], obs["obs"][role.name] = role.index, arrivals.obs
        arrivals.obs = obs
        if is_ragged(arrivals.mask):
            raise ContractError(
                f"the role {role.name!r} learns beside others, so its candidates can have no "
                "mask; leave out the rows that are not allowed"
            )
        if arrivals.mask is not None:
            mask = np.ones((len(arrivals), self._joined[-1].flags.stop), bool)
            mask[:, role.flags], arrivals.mask = arrivals.mask, mask
        self._note_roles_and_scores(role.name, arrivals)
        return arrivals

    def _note_roles_and_scores(self, role: str, arrivals: Arrivals) -> None:
        """Each role's score is a KPI, since the mean over rivals says nothing."""
        ended = arrivals.terminated | arrivals.truncated
        columns = arrivals.stream.tolist(), arrivals.reward.tolist(), ended.tolist()
        for row, (stream, reward, has_ended) in enumerate(zip(*columns, strict=True)):
            self._scores[stream] += reward
            if not has_ended:
                self._role_of[stream] = role
                continue
            if arrivals.kpis is None:
                arrivals.kpis = np.full(len(arrivals), None)
            total, stated = self._scores.pop(stream), take(arrivals.score, row)
            score = total if stated is None or np.isnan(stated) else float(stated)
            arrivals.kpis[row] = (arrivals.kpis[row] or {}) | {f"{role} score": score}


def names_of(role: str, metadata: Mapping[str, Any]) -> dict[str, Any]:
    """Names are a list for all roles, or a dict of lists by role."""
    given = {key: metadata.get(key) for key in NAME_KEYS}
    return {key: v.get(role) if isinstance(v, Mapping) else v for key, v in given.items()}
