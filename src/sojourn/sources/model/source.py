"""A model as a source: its replications pause at each question, for a learner to answer."""

import math
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from sojourn.core.errors import ContractError, InputError, WarnOnce, unknown_name
from sojourn.core.kpis import column_name
from sojourn.core.nested import Array, Nested
from sojourn.core.statistics import Statistic
from sojourn.core.tallies import Tally
from sojourn.envs.horizon import HORIZON_KEY
from sojourn.sources.accounts import Totals
from sojourn.sources.base import Arrivals, StaggeredStarts, Window
from sojourn.sources.fixed_rules import FixedRule
from sojourn.sources.model.agents import Agent
from sojourn.sources.model.answers import (
    Answer,
    NamedRuleActor,
    actions_from,
    fall_back,
    random_answer,
    usual_answer,
)
from sojourn.sources.model.asked import NO_USUAL, Asked
from sojourn.sources.model.function import ModelFunction
from sojourn.sources.model.paused import Paused
from sojourn.sources.model.replication import Decide, Replication
from sojourn.sources.model.survey import Survey
from sojourn.sources.roles import NO_ROLE, RoleLogs
from sojourn.sources.streams import StreamPool
from sojourn.spaces.questions import QUESTIONS_KEY, Question, Unfamiliar
from sojourn.spaces.roles import RoleSpaces

SURVEY_KEY = "sojourn.survey"  # of its metadata

_MAX_REPLICATIONS_WITHOUT_DECISION = 1000


@dataclass
class _Copy:
    replication: Replication
    paused: Paused
    stream: int = -1  # the one that waits for an answer


class ModelSource:
    """Copies of a model. Each step takes every copy to its next question.

    `measure` is a KPI and its sign. If the model pays nothing, learners get that at its end.
    """

    stops_at_window_end = has_time_limit = True

    def __init__(
        self,
        model: ModelFunction,
        survey: Survey,
        copies: int,
        fixed: Mapping[str, FixedRule],
        measure: tuple[str, int] | None = None,
        tallies: Sequence[Tally] = (),
    ) -> None:
        self._tallies = tallies
        self.model, self.build, self.survey, self.copies = model, model.function, survey, copies
        self._fixed = _fixed_answers(survey.questions, fixed)
        self.questions = [each for each in survey.questions if each.role not in self._fixed]
        if not self.questions:
            raise InputError("every role is fixed, so none is left to decide; leave one out")
        self._logs = logs = RoleLogs({q.role: RoleSpaces(*q.spaces) for q in self.questions})
        self.observation_space, self.action_space = logs.observation_space, logs.action_space
        self.measure = None if survey.is_paid else measure
        self.metadata = logs.metadata_from(self._own_metadata())
        # Under a gamma or the average objective, the end of a replication is taken for a cut.
        self._terminates = bool(self.measure) or not (
            "gamma" in model.metadata or model.metadata.get("objective") == "average"
        )
        self.warn_once, self.running, self._worst = WarnOnce(), 0, math.nan
        self._starts, self._copies = StaggeredStarts(copies), list[_Copy]()
        self._answer: Answer | None = None
        self._given = 0.0, 0.0  # in a scenario: the action that was last taken, and the usual one

    def stagger(self, interval: float) -> None:
        self._starts.interval = interval

    def reset(self, seed: int) -> Arrivals:
        self._clear(None)
        self._rngs = [np.random.default_rng(seed + index) for index in range(self.copies)]
        for index in self._starts.at_reset():
            self._copies.append(self._start_episode(index))
        return self._logs.flush()

    def answer_with(self, answer: Answer) -> None:
        """For the scenarios that `start` plays. They pause only for their decisions to be seen."""
        self._answer = answer

    def start(self, seeds: Sequence[int], window: Window) -> Arrivals:
        self._clear(self._answer)
        (seed,) = seeds
        self._copies.append(self._start(seed, window))
        self.running = int(not self._copies[0].paused.has_ended)
        return self._logs.flush()

    def given_actions(self) -> tuple[Nested, Array]:
        """In a scenario, the action of the stream that asks now; and as a memo, the usual one."""
        action, usual = self._given
        return actions_from(self.questions, np.array([action])), np.array([[usual]])

    def totals(self) -> list[Totals]:
        return [copy.replication.totals() for copy in self._copies]

    def step(self, streams: Array, actions: Nested) -> Arrivals:
        answers = self._logs.answers(streams, actions)
        for index, copy in enumerate(self._copies):
            copy.paused.resume(answers[copy.stream])
            if copy.paused.has_ended and self._answer:
                self.running = 0
            elif copy.paused.has_ended:
                self._copies[index] = self._start_episode(index)
        if (due := self._starts.after(len(streams))) is not None:
            self._copies.append(self._start_episode(due))
        return self._logs.flush()

    def close(self) -> None:
        copies, self._copies = self._copies, []
        with ExitStack() as stack:  # all of them, even if one fails in its clean-up
            for copy in copies:
                copy.replication.is_over = True
                stack.callback(copy.paused.abandon)

    def with_fixed_roles(self, decide: Decide) -> Decide:
        """A fixed role's questions are answered on the spot, and are no decisions of a policy's."""
        if not self._fixed:
            return decide

        def either(agent: Agent, asked: Asked) -> Any:
            try:
                rule = self._fixed.get(asked.question_among(self.survey.questions).role)
                return rule(asked) if rule else decide(agent, asked)
            except Unfamiliar as error:
                return fall_back(asked, error, self.warn_once)

        return either

    def final_reward(self, kpis: Mapping[str, float]) -> float:
        """A replication without the measure gets the worst so far, so that it is no gain."""
        assert self.measure
        column, sign = self.measure
        column = Statistic.of(column).kpi if column not in kpis else column
        figure = sign * {column_name(name): x for name, x in kpis.items()}.get(column, math.nan)
        self._worst = float(np.fmin(self._worst, figure))
        return float(np.nan_to_num(self._worst if math.isnan(figure) else figure))

    def _own_metadata(self) -> dict[str, Any]:
        def by_role(field: str) -> Any:
            names = {each.role: getattr(each, field) for each in self.questions}
            return names.get(NO_ROLE, names)

        own = {"feature_names": by_role("feature_names"), "action_names": by_role("action_names")}
        own |= {QUESTIONS_KEY: self.questions, SURVEY_KEY: self.survey}
        own |= {HORIZON_KEY: self.model.horizon} if self.model.horizon < math.inf else {}
        return ({"gamma": 1.0} if self.measure else {}) | own | self.model.metadata

    def _clear(self, answer: Answer | None) -> None:
        self.close()
        self._logs.clear()
        self._answer, self._streams, self.running = answer, StreamPool(), 0

    def _start_episode(self, index: int) -> _Copy:
        """For learning, which has no use for a replication without a decision."""
        for _ in range(_MAX_REPLICATIONS_WITHOUT_DECISION):
            copy = self._start(int(self._rngs[index].integers(2**31)), None)
            if not copy.paused.has_ended:
                return copy
        raise ContractError(
            f"the model asked for no decision in {_MAX_REPLICATIONS_WITHOUT_DECISION:,} "
            "replications in a row"
        )

    def _start(self, seed: int, window: Window | None) -> _Copy:
        roles: dict[Agent, str] = {}

        def decide(agent: Agent, asked: Asked) -> Any:
            answer = self._answer(asked) if self._answer else None
            try:
                question = asked.question_among(self.questions)
                if roles.setdefault(agent, question.role) != question.role:
                    raise Unfamiliar("it asks a second question")
                obs, mask = asked.as_input(question)
                if self._answer:
                    usual = answer if asked.usual is NO_USUAL else asked.usual
                    self._given = (
                        asked.action_for(question, answer),
                        asked.action_for(question, usual),
                    )
            except Unfamiliar as error:
                return answer if self._answer else fall_back(asked, error, self.warn_once)
            agent.log_question(self._logs[question.role], obs, mask)
            copy.stream = agent.stream
            action = copy.paused.wait()
            return answer if self._answer else asked.answer_for(question, action)

        replication = Replication(
            self.model, self.with_fixed_roles(decide), window, self._streams, self._tallies
        )
        copy = _Copy(replication, Paused(partial(self._run, replication, seed)))
        copy.paused.resume()
        return copy

    def _run(self, replication: Replication, seed: int) -> None:
        replication.run(seed)
        if replication not in (copy.replication for copy in self._copies):
            return  # it has been abandoned, or nobody has decided in it
        if self.measure:
            means = replication.kpis.means(replication.clock.last)
            replication.agents.reward(self.final_reward(means))
        for agent in replication.ending[:]:
            agent.finish_ending()
        for agent in list(replication.acting):
            agent.close_episode(terminated=self._terminates and replication.has_returned)
            agent.release_stream()


def _fixed_answers(questions: list[Question], fixed: Mapping[str, FixedRule]) -> dict[str, Answer]:
    by_role, answers = {each.role: each for each in questions}, dict[str, Answer]()
    for role, rule in fixed.items():
        if NO_ROLE in by_role:
            raise InputError(f"fixed names the role {role!r}, but these agents have no roles")
        if role not in by_role:
            raise unknown_name("role", role, by_role)
        if rule.text == "usual":
            answers[role] = usual_answer
        elif function := rule.loaded(role).function:
            actor = NamedRuleActor(function, by_role[role], by_labels=hasattr(function, "names"))
            answers[role] = partial(actor.answer, member=0)
        else:
            answers[role] = _at_random
    return answers


def _at_random(asked: Asked) -> Any:
    """From the global generator, which is seeded for each scenario as for a model's own draws."""
    return random_answer(asked, np.random.default_rng(np.random.randint(2**31)))  # noqa: NPY002
