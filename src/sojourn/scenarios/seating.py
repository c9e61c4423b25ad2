"""The actors of a job, as one actor for all the scenarios that are under way."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from sojourn.core.actor import Actor, Requests
from sojourn.core.generators import global_state, globals_kept, seed_globals, set_global_state
from sojourn.core.nested import Array, Nested, concatenate, take
from sojourn.scenarios.jobs import ScenarioJob
from sojourn.spaces.actors import RandomActor, RuleActor, RuleError
from sojourn.spaces.roles import actors_within
from sojourn.spaces.singly import RowAnswer


def rules_in(job: ScenarioJob) -> list[Any]:
    """The user's own callables."""
    actors = actors_within(job.actor) + actors_within(job.opponent)
    return [rule for each in actors if isinstance(each, RuleActor) for rule in each.rules]


def blamed(error: RuleError, name: str, scenario: int) -> RuleError:
    return RuleError(error.row, error.fault, f"{name}, in scenario {scenario}, {error.fault}")


class RulesDraws:
    """Global generators for a job's rules alone, which would else use up the model's numbers.

    That is slow, and works for one scenario at a time, so it waits until it `is_needed`.
    """

    def __init__(self, job: ScenarioJob, *, is_needed: bool) -> None:
        self._state = None
        if is_needed and rules_in(job):
            with globals_kept():
                seed_globals(job.seeds[0] + 1)
                self._state = global_state()

    def apart(self, function: Callable[..., Any], *arguments: Any) -> Any:
        if self._state is None:
            return function(*arguments)
        models_state = global_state()
        set_global_state(self._state)
        result, self._state = function(*arguments), global_state()
        set_global_state(models_state)
        return result


def watched_rule(
    answer: RowAnswer,
    job: ScenarioJob,
    scenario: int,
    look: Callable[[], object],
    draws: RulesDraws,
) -> RowAnswer:
    """What `Seating` does for a rule, in one scenario that is played in place."""
    calls = 0

    def watched(obs: Any, mask: Any) -> Any:
        nonlocal calls
        try:
            action = draws.apart(answer, obs, mask)
        except RuleError as error:
            raise blamed(error, job.name, scenario // job.members) from error.__cause__
        if scenario == job.first and (calls := calls + 1).bit_count() == 1:
            look()
        return action

    return watched


class Seating(Actor):
    """Hands each request to the actor or the opponent, and names the scenario if either fails.

    Whoever draws its actions has a generator for each scenario.

    `look` is called now and then, just after one row has been answered. A rule that takes turns
    between two servers has the same state again after any even number of rows.
    """

    def __init__(
        self, job: ScenarioJob, copies: int, look: Callable[[], object], draws: RulesDraws
    ) -> None:
        self._job, self._copies, self._rngs = job, copies, dict[int, np.random.Generator]()
        self._look, self._draws, self._steps, self._has_rules = look, draws, 0, bool(rules_in(job))

    def is_ours(self, streams: Array) -> Array:
        if not self._job.seats:
            return np.ones(len(streams), bool)
        seat, copy = np.divmod(streams, self._copies)
        return np.asarray(seat == np.take(self._job.seats, copy))

    def act(self, requests: Requests, rng: np.random.Generator | None) -> tuple[Nested, None]:
        return self._draws.apart(self._act, requests), None

    def _act(self, requests: Requests) -> Nested:
        self._steps += 1
        if self._steps.bit_count() > 1:
            return self._answer(requests)
        alone = 1 if self._has_rules else len(requests)
        parts = [self._answer(requests.select(np.arange(alone)))]
        self._look()
        if alone < len(requests):
            parts.append(self._answer(requests.select(np.arange(alone, len(requests)))))
        return concatenate(parts)

    def _answer(self, requests: Requests) -> Nested:
        job = self._job
        ours = job.actor, job.name, job.sample or isinstance(job.actor, RandomActor)
        if job.opponent is None and not ours[2]:
            return self._ask(job.actor, job.name, requests, None)
        theirs = job.opponent, "the opponent", isinstance(job.opponent, RandomActor)
        is_ours, copies = self.is_ours(requests.stream), requests.stream % self._copies
        order, actions = [], []
        for (actor, name, draws), chosen in [(ours, is_ours), (theirs, ~is_ours)]:
            groups = copies if draws else np.zeros_like(copies)
            for group in np.unique(groups[chosen]).tolist():
                order.append(rows := np.flatnonzero(chosen & (groups == group)))
                rng = self._rng_of(group) if draws else None
                actions.append(self._ask(actor, name, requests.select(rows), rng))
        return take(concatenate(actions), np.concatenate(order).argsort())

    def _ask(self, actor: Any, name: str, requests: Requests, rng: Any) -> Nested:
        job, streams = self._job, requests.stream
        if job.members > 1 and (job.first % job.members or self._copies % job.members):
            member = (job.first + streams % self._copies) % job.members
            requests = replace(requests, stream=streams * job.members + member)
        try:
            return actor.act(requests, rng)[0]
        except RuleError as error:
            number = (job.first + streams[error.row] % self._copies) // job.members
            raise blamed(error, name, number) from error.__cause__

    def _rng_of(self, copy: int) -> np.random.Generator:
        if copy not in self._rngs:
            self._rngs[copy] = np.random.default_rng([self._job.seeds[copy], 1])
        return self._rngs[copy]
