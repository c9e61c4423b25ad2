"""Playing scenarios in this process, so that none can touch another."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing
from enum import IntEnum, auto
from functools import partial
from typing import Any

import numpy as np
from gymnasium.envs.registration import EnvSpec, load_env_creator

from sojourn.core.actor import Actor
from sojourn.core.discount import choose_gamma
from sojourn.core.errors import InputError
from sojourn.core.generators import global_state, globals_kept, moved_since, seed_globals
from sojourn.scenarios.heartbeat import Heartbeat
from sojourn.scenarios.in_place import InPlaceSource, play_in_place
from sojourn.scenarios.jobs import ScenarioJob, Watch
from sojourn.scenarios.models import play_model
from sojourn.scenarios.outcomes import Outcome
from sojourn.scenarios.seating import RulesDraws, Seating, rules_in, watched_rule
from sojourn.scenarios.stepping import play_group
from sojourn.scenarios.user_state import UserState
from sojourn.sources.base import ScenarioSource
from sojourn.sources.factory import EnvFactory
from sojourn.sources.model.source import ModelSource
from sojourn.spaces.actors import RandomActor
from sojourn.spaces.names import fitting_names
from sojourn.spaces.singly import RowAnswer, row_answer

COPIES, NATIVE_COPIES = 16, 128
_FIRST_REPLAYS = 32


class _Isolation(IntEnum):
    """From the fastest way to play to the safest."""

    SIDE_BY_SIDE = auto()
    ONE_AT_A_TIME = auto()  # for a global generator, or one simulator behind all copies
    AFRESH = auto()  # and each from the state that the user's code had at first


class ScenarioPlayer:
    """Keeps copies of an environment, and plays each scenario as it would go if it came first.

    Scenarios run side by side until that shows to be unsafe. If they change something that the
    user's code keeps, they are played again afresh. So a list that only logs keeps all its entries,
    and a counter that steers a rule is found out.
    """

    def __init__(
        self, factory: EnvFactory, gamma: float | None = None, copies: int | None = None
    ) -> None:
        self._factory, self._isolation = factory, _Isolation.SIDE_BY_SIDE
        self._groups = self._replayed = 0
        self._draws_globally = self._is_shared = False
        self.chunk = copies or (NATIVE_COPIES if factory.seeds_native_copies else COPIES)
        self._env_state, self._rules_state = UserState(_code_of(factory)), UserState()
        with globals_kept():
            self._source = self._open_safely()
        source = self._source
        self.observation_space, self.action_space = source.observation_space, source.action_space
        self.metadata, self.copies, self.name = source.metadata, source.copies, factory.name
        self.names = fitting_names(source.metadata, source.observation_space, source.action_space)
        self.seats: list[Any] = getattr(source, "seats", [])
        log = source.log if isinstance(source, InPlaceSource) else None
        self._columns = None if log is None else log.columns
        self._answers: dict[tuple[int, int], tuple[Actor, RowAnswer | None]] = {}
        self.heartbeat = Heartbeat()
        self.has_time_limit = source.has_time_limit
        self.gamma = choose_gamma(gamma, declared=source.metadata.get("gamma"))

    def expect(self, jobs: Sequence[ScenarioJob], *, forget_earlier: bool = False) -> None:
        """Take note of the state of their rules, before any of them is played."""
        self._answers = {}  # an actor may have learned since
        if forget_earlier:
            self._rules_state = UserState()
        self._rules_state.add(rule for job in jobs for rule in rules_in(job))

    def shares_state_with(self, job: ScenarioJob) -> bool:
        """Whether a rule may look at the model's own variables, and so must travel with it."""
        return self._env_state.overlaps(UserState(rules_in(job)))

    def plays_singly(self, job: ScenarioJob) -> bool:
        """Whether no scenario of it depends in any way on which others go with it."""
        is_plain = not (job.sample or job.opponent) and self._answer_for(job, job.first)
        return bool(is_plain) or isinstance(self._source, ModelSource)

    @property
    def reason_to_stay(self) -> str | None:
        """Why other processes should not play as well, unless the user asks for them."""
        if self._has_state() or self._isolation is _Isolation.AFRESH:
            return "your code keeps something from one scenario to the next"
        if self._is_shared:
            return "the env's copies share one simulator"
        return None

    def play(self, job: ScenarioJob, watch: Watch | None = None) -> list[Outcome]:
        outcomes: list[Outcome] = []
        with globals_kept():
            while (done := len(outcomes)) < len(job.seeds):
                size = self.copies if self._isolation is _Isolation.SIDE_BY_SIDE else 1
                outcomes += self._play_group(job.part(done, size), watch)
        return outcomes

    def close(self) -> None:
        self._source.close()

    def _open_safely(self) -> ScenarioSource:
        factory = self._factory
        seed_globals(0)
        seeded, source = global_state(), self._open(self.chunk)
        is_shared = bool(moved_since(seeded))
        if build := getattr(source, "build", None):  # each run builds such a model anew
            self._env_state = UserState([build, *_rules_of(factory)])
        self._rebuilds = self._env_state.has_changed() and not build
        if isinstance(source, ModelSource):
            return self._open(1)
        if factory.seeds_native_copies or not factory.can_reopen:
            return source
        if found := factory.replay_briefly():
            self._draws_globally = bool(found.global_generators)
            self._is_shared = found.is_shared
            is_shared |= found.is_shared or self._draws_globally
        if found and found.outlasts_reset:
            self._rebuilds = not build
            self._isolate()
        elif is_shared:
            self._isolation = _Isolation.ONE_AT_A_TIME
        if is_shared and source.copies > 1:
            source.close()
            return self._open(1)
        return source

    def _open(self, copies: int) -> ScenarioSource:
        factory = self._factory
        seed_globals(0)  # what a copy draws while it is built must be the same for all
        source = (
            factory.open(copies) if factory.seeds_native_copies else factory.open_singly(copies)
        )
        if not isinstance(source, ScenarioSource):
            source.close()
            raise InputError(f"{factory.name} cannot be started from a seed for each scenario")
        return source

    def _play_group(self, job: ScenarioJob, watch: Watch | None) -> list[Outcome]:
        """Their outcomes; or none, if they turn out to need a safer way of playing."""
        if self._isolation is _Isolation.AFRESH:
            return [self._play_afresh(job, watch)]
        try:
            outcomes = self._play_on(self._source, job, watch)
        except Exception:
            if watch or not self._has_state():  # a watcher's own error must not be retried
                raise
            return self._isolate()  # where it comes again, if it is their own
        if outcomes is None:
            return []
        for index in self._to_replay(job, outcomes):
            if not self._play_afresh(job.part(index, 1), None).is_like(outcomes[index]):
                return self._isolate()
        return outcomes

    def _play_afresh(self, job: ScenarioJob, watch: Watch | None) -> Outcome:
        with ExitStack() as stack:
            for state in (self._rules_state, self._env_state):
                stack.enter_context(state.as_at_first(job.seeds[0]))
            source = stack.enter_context(closing(self._open(1))) if self._rebuilds else self._source
            outcomes = self._play_on(source, job, watch)
        return outcomes[0] if outcomes else self._play_afresh(job, watch)

    def _play_on(
        self, source: ScenarioSource, job: ScenarioJob, watch: Watch | None
    ) -> list[Outcome] | None:
        """None the first time that something draws from a global generator."""
        seed_globals(job.seeds[0])
        seeded, is_apart = global_state(), self._draws_globally
        draws = RulesDraws(job, is_needed=is_apart)
        if isinstance(source, ModelSource):
            outcomes = play_model(source, job, self.gamma, watch, draws, self.heartbeat)
        elif self.plays_singly(job):
            answer_for = partial(self._answer_in_place, job, draws)
            outcomes = play_in_place(source, job, answer_for, self.gamma, watch, self.heartbeat)  # type: ignore[arg-type]
        else:
            seating = Seating(job, source.copies, self._has_state, draws)
            outcomes = play_group(source, job, seating, self.gamma, watch, self.heartbeat)
        if is_apart or not moved_since(seeded):
            return outcomes
        self._draws_globally = True
        self._isolation = max(self._isolation, _Isolation.ONE_AT_A_TIME)
        return None

    def _answer_for(self, job: ScenarioJob, scenario: int) -> RowAnswer | None:
        actor, member = job.actor, scenario % job.members
        if self._columns and isinstance(actor, RandomActor):
            rng = np.random.default_rng([job.seeds[scenario - job.first], 1])
            return actor.drawing_from(rng, self._columns)
        if (key := (id(actor), member)) not in self._answers:
            answer = row_answer(actor, self._columns, member) if self._columns else None
            self._answers[key] = actor, answer
        return self._answers[key][1]

    def _answer_in_place(self, job: ScenarioJob, draws: RulesDraws, scenario: int) -> RowAnswer:
        answer = self._answer_for(job, scenario)
        assert answer
        return (
            watched_rule(answer, job, scenario, self._has_state, draws) if rules_in(job) else answer
        )

    def _to_replay(self, job: ScenarioJob, outcomes: list[Outcome]) -> Sequence[int]:
        """All that a verdict rests on. A search makes do with its first, and then ever fewer."""
        self._groups += 1
        is_thorough = job.is_final or self._replayed < _FIRST_REPLAYS
        if not ((is_thorough or self._groups.bit_count() == 1) and self._has_state()):
            return []
        # Where one was stopped for its many decisions depends on its neighbours.
        fair = [index for index, each in enumerate(outcomes) if each.has_reached(job.until)]
        self._replayed += len(fair)
        return fair if is_thorough else fair[-1:]

    def _has_state(self) -> bool:
        return self._rules_state.has_changed() or self._env_state.has_changed()

    def _isolate(self) -> list[Outcome]:
        """From now on. The user's objects are put back, so that their next call starts alike."""
        self._isolation = _Isolation.AFRESH
        self._rules_state.restore()
        self._env_state.restore()
        return []


def _code_of(factory: EnvFactory) -> Iterator[Any]:
    """What builds the env. One that is built already cannot start afresh."""
    if not factory.can_reopen or factory.seeds_native_copies:
        return
    target = factory.target
    if isinstance(target, EnvSpec):
        yield target.kwargs
        target = target.entry_point
        target = load_env_creator(target) if isinstance(target, str) else target
    yield (target,)  # not as a root, which would be looked into even if it is a library's
    yield factory.env_args
    yield from (wrapper.function for wrapper in factory.options["wrappers"] or ())
    yield from _rules_of(factory)


def _rules_of(factory: EnvFactory) -> list[Any]:
    return [rule.function for rule in factory.fixed.values()]
