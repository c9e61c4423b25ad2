"""The totals of one scenario of a PettingZoo game."""

from collections.abc import Collection, Hashable, Mapping
from typing import Any

from sojourn.core.kpis import read_kpis
from sojourn.core.sketches import SketchedMeans
from sojourn.envs.multi_step import MergedSteps
from sojourn.sources.accounts import RewardAccount, Totals
from sojourn.sources.base import Window


class GameAccount:
    """It counts the agents of these `roles`, or only the one in `seat`."""

    def __init__(self, window: Window, roles: Collection[str], seat: Hashable | None) -> None:
        self._window, self._roles, self._seat = window, roles, seat
        self._rewards, self._kpis = RewardAccount(*window[:3]), SketchedMeans()
        self._under_way: dict[Hashable, float] = {}  # what each agent's episode has earned so far
        self._stated = 0.0  # by how much the scores that the env has stated exceed their pay
        self._clock, self._episodes, self._truncations = 0.0, 0, 0

    def add(
        self,
        agent: Hashable,
        role: str,
        start: float,
        steps: MergedSteps,
        info: Mapping[str, Any],
        terminated: bool,
        truncated: bool,
    ) -> None:
        """All that `agent` got from `start` up to its next turn or its end."""
        if not self._counts(agent, role):
            return
        window, end, ended = self._window, start + steps.duration, terminated or truncated
        pay = sum(self._rewards.add(start + a, start + b, amount) for a, b, amount in steps.events)
        self._under_way[agent] = earned = self._under_way.get(agent, 0.0) + pay
        self._clock = max(self._clock, end)
        is_within = (start >= window.start or (ended and end > window.start)) and start < window.end
        if is_within and (kpis := info.get("kpis")) is not None:
            self._kpis.add_all(read_kpis(kpis))
        if not ended:
            return
        del self._under_way[agent]
        self._episodes, self._truncations = self._episodes + 1, self._truncations + (not terminated)
        if is_within:
            score = earned if info.get("score") is None else float(info["score"])
            self._stated += score - earned
            if len(self._roles) > 1:  # the sum over rivals says nothing
                self._kpis.add(f"{role} score", score)

    def add_unclaimed(self, agent: Hashable, role: str, time: float, amount: float) -> None:
        if self._counts(agent, role):
            self._rewards.add(time, time, amount)

    def totals(self) -> Totals:
        start, end, rewards = self._window.start, self._window.end, self._rewards
        has_terminated = bool(self._episodes) and not (self._truncations or self._under_way)
        return Totals(
            duration=max(min(self._clock, end) - start, 0.0),
            plain_return=rewards.total,
            discounted_return=rewards.discounted,
            score=rewards.total + self._stated,
            kpis=self._kpis.means(),
            records=self._kpis.counts(),
            sketches=self._kpis.sketcher.sketches(),
            agents=self._episodes + len(self._under_way),
            ended_in_warmup=has_terminated and 0 < start >= self._clock,
        )

    def _counts(self, agent: Hashable, role: str) -> bool:
        return role in self._roles and self._seat in (None, agent)
