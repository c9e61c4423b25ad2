"""A `simpy.Resource` whose queue a policy orders."""

from collections.abc import Callable, Mapping
from numbers import Integral
from operator import itemgetter
from typing import Any

import simpy
from simpy.core import BoundClass
from simpy.resources import resource

from sojourn.core.errors import ContractError, unknown_name
from sojourn.sources.agents import Team


class Request(resource.Request):
    resource: "Resource"

    def __init__(self, owner: "Resource", features: dict[str, Any]) -> None:
        if "waited" in features:
            raise ContractError("a request sees its own wait as 'waited'; call yours otherwise")
        self.features, self.since, self.wait = features, owner.env.now, owner.start_wait()
        super().__init__(owner)

    def describe(self) -> dict[str, Any]:
        return {**self.features, "waited": self.env._now - self.since}  # noqa: SLF001

    def cancel(self) -> None:
        """One who gives up has waited too."""
        if not self.triggered:
            super().cancel()
            self.wait.stop()
            self.resource.note_levels()


class Resource(simpy.Resource):
    """What `agent.resource` gives. When a place is free and several wait, the policy picks one.

    For an agent called "desk", it keeps the KPIs "desk wait", "desk queue" and "desk utilisation".
    """

    release: Any = BoundClass(resource.Release)  # SimPy binds only a class's own in advance

    def __init__(
        self,
        env: simpy.Environment,
        capacity: int,
        name: str,
        pick: Callable[..., Any],
        team: Team[Any],
        usual: str | Callable[[Mapping[str, Any]], Any] | None,
    ) -> None:
        super().__init__(env)
        if not (usual is None or isinstance(usual, str) or callable(usual)):
            raise ContractError(
                f"a resource's usual is a feature's name, or a function of features, not {usual!r}"
            )
        self._usual = usual
        self.env, self._pick, self._team = env, pick, team
        self._kpis = f"{name} wait", f"{name} queue", f"{name} utilisation"
        self._levels = -1, -1.0
        self.set_capacity(capacity)

    def request(self, **features: Any) -> Request:
        """As in SimPy. The policy sees these features, and as "waited" each wait so far."""
        if features.pop("preempt", False):
            raise ContractError("this resource does not preempt: a request keeps its place")
        if (usual := self._usual) is None and "priority" in features:
            raise ContractError(
                "a request has a priority, but today's order is taken to be first come, first "
                'served. For a simpy.PriorityResource, write resource(..., usual="priority"); '
                "otherwise give that feature another name"
            )
        if isinstance(usual, str) and usual not in features:
            raise unknown_name("feature", usual, features)
        return Request(self, features)

    def set_capacity(self, capacity: int) -> None:
        """Those who hold a place keep it, even if there are now more of them than places."""
        if not isinstance(capacity, Integral) or capacity < 0:
            raise ContractError(f"a capacity must be a whole number, 0 or more, not {capacity!r}")
        self._capacity = capacity
        while self.queue and len(self.users) < capacity:
            self._trigger_put(None)
        self.note_levels()

    def start_wait(self) -> Any:
        return self._team.timer(self._kpis[0])

    def note_levels(self) -> None:
        busy, before = len(self.users), self._levels
        self._levels = waiting, in_use = len(self.queue), busy / max(self._capacity, busy, 1)
        if waiting != before[0]:
            self._team.set_level(self._kpis[1], waiting)
        if in_use != before[1]:
            self._team.set_level(self._kpis[2], in_use)

    def _usual_among(self, queue: list[Request]) -> Request:
        if self._usual is None:
            return queue[0]
        key = itemgetter(self._usual) if isinstance(self._usual, str) else self._usual
        return min(queue, key=lambda request: key(request.describe()))

    def _trigger_put(self, get_event: Any) -> None:
        """SimPy's hook after each request and release. Like its own, it grants one a call."""
        queue: Any = self.queue
        if queue and len(self.users) < self._capacity:
            chosen = queue[0]
            if len(queue) > 1:
                chosen = self._pick(queue, Request.describe, usual=self._usual_among(queue))
            queue.remove(chosen)
            self._do_put(chosen)
            chosen.wait.stop()
        self.note_levels()
