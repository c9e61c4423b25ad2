"""A `simpy.Resource` whose queue a policy orders."""

from collections.abc import Callable
from numbers import Integral
from typing import Any

import simpy
from simpy.resources import resource

from sojourn.core.errors import ContractError
from sojourn.sources.agents import Team


class Request(resource.Request):
    resource: "Resource"

    def __init__(self, owner: "Resource", features: dict[str, Any]) -> None:
        if "waited" in features:
            raise ContractError("a request sees its own wait as 'waited'; call yours otherwise")
        self.features, self.since, self.wait = features, owner.env.now, owner.start_wait()
        super().__init__(owner)

    def describe(self) -> dict[str, Any]:
        return self.features | {"waited": self.env.now - self.since}

    def cancel(self) -> None:
        """One who gives up has waited too."""
        if not self.triggered:
            super().cancel()
            self.wait.stop()
            self.resource.note_levels()


class Resource(simpy.Resource):
    """What `agent.resource` gives. When a place is free and several wait, the policy picks one.

    The usual order is first come, first served. For an agent called "desk", it keeps the KPIs
    "desk wait", "desk queue" and "desk utilisation".
    """

    def __init__(
        self,
        env: simpy.Environment,
        capacity: int,
        name: str,
        pick: Callable[..., Any],
        team: Team[Any],
    ) -> None:
        super().__init__(env)
        self.env, self._pick, self._team = env, pick, team
        self._kpis = f"{name} wait", f"{name} queue", f"{name} utilisation"
        self.set_capacity(capacity)

    def request(self, **features: Any) -> Request:
        """As in SimPy. The policy sees these features, and as "waited" each wait so far."""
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
        busy = len(self.users)
        self._team.set_level(self._kpis[1], len(self.queue))
        self._team.set_level(self._kpis[2], busy / max(self._capacity, busy, 1))

    # SimPy's two hooks for a kind of resource. Like its own, this one grants one request a call.

    def _trigger_put(self, get_event: Any) -> None:
        queue: Any = self.queue
        if queue and len(self.users) < self._capacity:
            chosen = self._pick(queue, Request.describe, usual=queue[0])
            queue.remove(chosen)
            self._do_put(chosen)
            chosen.wait.stop()
        self.note_levels()

    def _do_get(self, event: resource.Release) -> None:
        super()._do_get(event)
        self.note_levels()
