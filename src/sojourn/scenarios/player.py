"""Playing scenarios: seeded runs of a simulator that are the same for every policy."""

import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np

from sojourn.core.actor import Actor, Requests
from sojourn.core.discount import choose_gamma
from sojourn.core.errors import InputError
from sojourn.core.generators import (
    global_state,
    globals_kept,
    moved_since,
    seed_globals,
    set_global_state,
)
from sojourn.core.nested import Array, Nested, map_leaves, put
from sojourn.core.objective import Objective
from sojourn.core.transitions import Transitions
from sojourn.scenarios.outcomes import Outcome, OutcomeTotals
from sojourn.sources.base import ScenarioSource, Window
from sojourn.sources.collector import Collector
from sojourn.sources.factory import EnvFactory
from sojourn.spaces.actors import RandomActor, RuleActor, RuleError
from sojourn.spaces.names import fitting_names
from sojourn.spaces.roles import actors_within
from sojourn.spaces.structure import layout_of

MAX_EPISODE_DECISIONS = 100_000
COPIES, NATIVE_COPIES = 16, 128
_SECONDS_AT_ONCE, _BYTES_AT_ONCE, _STEPS_AT_ONCE = 0.1, 1_000_000, 64


def scenario_seeds(seed: int, numbers: range, purpose: str = "") -> list[int]:
    """The environment's seed for each of these scenarios. Purposes have none in common."""
    key = int.from_bytes(f"scenario {purpose}".encode())
    sequences = (np.random.SeedSequence([seed, key, number]) for number in numbers)
    return [int(sequence.generate_state(1)[0] >> 1) for sequence in sequences]


@dataclass(frozen=True)
class ScenarioJob:
    """One actor on some scenarios. It sees `stream % len(seeds)` as each one's place in `seeds`.

    Attributes:
        first: the number of the first scenario, for messages.
        name: the policy's, for messages.
        until: the time after which nothing counts, and the scenario may be cut short.
        most_decisions: cut each scenario short after about this many.
        opponent: in a game, it takes every seat but the one in `seats`, which alone counts.
        seats: for each scenario, the place in `possible_agents` that `actor` takes.
    """

    actor: Actor
    seeds: Sequence[int]
    first: int = 0
    name: str = "the policy"
    sample: bool = False
    warmup: float = 0.0
    until: float = math.inf
    most_decisions: float = math.inf
    opponent: Actor | None = None
    seats: Sequence[int] = field(default_factory=tuple)

    @property
    def actors(self) -> list[Actor | None]:
        return actors_within(self.actor) + actors_within(self.opponent)

    @property
    def has_random_actions(self) -> bool:
        return self.sample or any(isinstance(each, RandomActor) for each in self.actors)


class ScenarioPlayer:
    """Keeps copies of an environment, and plays scenarios on them side by side.

    A model that draws from a global generator, or whose copies share a simulator, gives a scenario
    that depends on its neighbours. Once that shows, scenarios are played one at a time.
    """

    def __init__(
        self, factory: EnvFactory, gamma: float | None = None, copies: int | None = None
    ) -> None:
        self._factory = factory
        self.chunk = copies or (NATIVE_COPIES if factory.seeds_native_copies else COPIES)
        with globals_kept():
            seed_globals(0)
            before, self._source = global_state(), self._open(self.chunk)
            self._is_alone = bool(moved_since(before)) or self._shares_state()
            if self._is_alone and self._source.copies > 1 and factory.can_reopen:
                self._source.close()
                seed_globals(0)  # what a copy draws while it is built must be the same for all
                self._source = self._open(1)
        source, self._is_alone_at_first = self._source, self._is_alone
        self.observation_space, self.action_space = source.observation_space, source.action_space
        self.metadata, self.copies = source.metadata, source.copies
        self.name, self.names = (
            factory.name,
            fitting_names(source.metadata, source.observation_space, source.action_space),
        )
        self.seats: list[Any] = getattr(source, "seats", [])
        self.gamma = choose_gamma(gamma, declared=source.metadata.get("gamma"))
        self._rows_at_once = _BYTES_AT_ONCE // (256 + layout_of(self.observation_space).nbytes)
        self.decisions = 0  # all that it has made, whether or not they counted

    def play(
        self, play: ScenarioJob, watch: Callable[[Transitions], None] | None = None
    ) -> list[Outcome]:
        """`watch` gets every completed decision, with streams as the actor sees them."""
        outcomes: list[Outcome] = []
        if play.has_random_actions:  # they depend on the grouping, so earlier plays must not set it
            self._is_alone = self._is_alone_at_first
        with globals_kept():
            while (done := len(outcomes)) < len(play.seeds):
                count = min(1 if self._is_alone else self.copies, len(play.seeds) - done)
                outcomes += self._play_together(play, done, count, watch)
        return outcomes

    def close(self) -> None:
        self._source.close()

    def _open(self, copies: int) -> ScenarioSource:
        factory = self._factory
        source = (
            factory.open(copies) if factory.seeds_native_copies else factory.open_singly(copies)
        )
        if not isinstance(source, ScenarioSource):
            source.close()
            raise InputError(f"{factory.name} cannot be started from a seed for each scenario")
        return source

    def _shares_state(self) -> bool:
        factory = self._factory
        if self._source.copies == 1 or factory.seeds_native_copies or not factory.can_reopen:
            return False
        found = factory.replay_briefly()
        return found is not None and (found.is_shared or bool(found.global_generators))

    def _play_together(
        self,
        play: ScenarioJob,
        offset: int,
        count: int,
        watch: Callable[[Transitions], None] | None,
    ) -> list[Outcome]:
        """The outcomes of `count` scenarios, or none if they turn out to disturb each other."""
        source, seeds = self._source, play.seeds[offset : offset + count]
        window = Window(play.warmup, play.until, self.gamma)
        seed_globals(seeds[0])
        seeded, rng = global_state(), np.random.default_rng([seeds[0], 1])
        # Keeping a rule's draws apart is slow. It waits for a need, unless a replay would show.
        is_apart = self._is_alone or (count == 1 and watch is not None)
        actor = _Seated(play, offset, source.copies, is_apart)
        totals = OutcomeTotals(source.copies, window, play.seats[offset : offset + count])
        collector = Collector(source, Objective(self.gamma), partial(source.start, seeds, window))
        ends_surely = source.has_time_limit or "horizon" in source.metadata
        is_cut = play.until < math.inf and not hasattr(source, "totals")
        most = play.most_decisions
        if not (ends_surely or is_cut):
            most = min(most, MAX_EPISODE_DECISIONS)
        steps = played = 0
        next_look, is_over = 1 if is_cut else math.inf, False
        while not is_over:
            deadline = time.monotonic() + _SECONDS_AT_ONCE
            rows = min(self._rows_at_once, most * count - played)
            while source.running:
                collector.advance(actor, rng)
                steps += 1
                is_full = collector.completed >= rows or steps >= min(most, next_look)
                if is_full or not steps % _STEPS_AT_ONCE or time.monotonic() > deadline:
                    break
            totals.add(batch := collector.flush())
            self.decisions, played = self.decisions + len(batch), played + len(batch)
            # A step may complete the decisions of many agents, or of none.
            is_over = not source.running or played >= most * count or (steps >= most and played > 0)
            if steps == next_look:
                share = totals.least_clock(count) / play.until
                is_over |= share >= 1
                next_look += math.ceil(steps * min(1, (1 - share) / (2 * share or 1)))
            if watch:
                batch.stream = actor.renumbered(batch.stream)
                watch(_truncated(batch) if is_over and source.running else batch)
        if source.running and most < play.most_decisions:
            raise InputError(
                f"an episode has not ended after {MAX_EPISODE_DECISIONS:,} decisions; "
                "give it a time limit with --horizon or sojourn.Horizon"
            )
        if not is_apart and moved_since(seeded):
            self._is_alone = True
            return []
        outcomes = totals.outcomes(count)
        if hasattr(source, "totals"):  # a SimPy model keeps exact accounts of its own
            for outcome, (span, reward, discounted, kpis) in zip(
                outcomes, source.totals(), strict=True
            ):
                outcome.duration, outcome.discounted_return, outcome.kpis = span, discounted, kpis
                outcome.plain_return = outcome.score = reward
        return outcomes


def _truncated(batch: Transitions) -> Transitions:
    """With each stream's last row as the end of its episode."""
    last = len(batch) - 1 - np.unique(batch.stream[::-1], return_index=True)[1]
    batch.truncated[last] = ~batch.terminated[last]
    return batch


class _Seated(Actor):
    """Hands each request to the actor or the opponent, and names the scenario if either fails."""

    def __init__(self, play: ScenarioJob, offset: int, copies: int, is_apart: bool) -> None:
        self._play, self._offset, self._copies = play, offset, copies
        self._is_in_order = offset == 0 and copies == len(play.seeds)
        # A rule that draws from a global generator must not use up the scenario's numbers.
        has_rule = any(isinstance(each, RuleActor) for each in play.actors)
        self._own_state = None
        if is_apart and has_rule:
            with globals_kept():
                seed_globals(play.seeds[offset] + 1)
                self._own_state = global_state()

    def renumbered(self, streams: Array) -> Array:
        if self._is_in_order:
            return streams
        seat, copy = np.divmod(streams, self._copies)
        numbers: Array = seat * len(self._play.seeds) + self._offset + copy
        return numbers

    def act(self, requests: Requests, rng: np.random.Generator | None) -> tuple[Nested, None]:
        if not self._is_in_order:
            requests = replace(requests, stream=self.renumbered(requests.stream))
        if self._own_state is None:
            return self._act(requests, rng), None
        models_state = global_state()
        set_global_state(self._own_state)
        actions, self._own_state = self._act(requests, rng), global_state()
        set_global_state(models_state)
        return actions, None

    def _act(self, requests: Requests, rng: np.random.Generator | None) -> Nested:
        play = self._play
        if play.opponent is None:
            return self._ask(play.actor, play.name, requests, rng)
        seat, scenario = np.divmod(requests.stream, len(play.seeds))
        is_ours, actions = seat == np.take(play.seats, scenario), None
        for actor, name, rows in [
            (play.actor, play.name, is_ours),
            (play.opponent, "the opponent", ~is_ours),
        ]:
            if rows.any():
                own = self._ask(actor, name, requests.select(rows), rng)
                if actions is None:
                    actions = map_leaves(
                        lambda leaf: np.resize(leaf, (len(is_ours), *leaf.shape[1:])), own
                    )
                put(actions, rows, own)
        return actions

    def _ask(self, actor: Actor, name: str, requests: Requests, rng: Any) -> Nested:
        try:
            draws = isinstance(actor, RandomActor) or (
                self._play.sample and actor is self._play.actor
            )
            return actor.act(requests, rng if draws else None)[0]
        except RuleError as error:
            number = self._play.first + requests.stream[error.row] % len(self._play.seeds)
            message = f"{name}, in scenario {number}, {error.fault}"
            raise RuleError(error.row, error.fault, message) from error.__cause__
