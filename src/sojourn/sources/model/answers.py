"""Every kind of policy, as something that answers a model's question on the spot."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import compress
from typing import Any, TypeAlias

import numpy as np

from sojourn.core.actor import Actor, Requests
from sojourn.core.errors import ContractError, InputError, WarnOnce
from sojourn.core.nested import Nested, take
from sojourn.core.ragged import ragged
from sojourn.sources.model.asked import NO_USUAL, Asked
from sojourn.spaces.actors import RandomActor, Rule, RuleActor, RuleError, rule_raised
from sojourn.spaces.questions import Question, Unfamiliar, amount_within
from sojourn.spaces.roles import RolesActor
from sojourn.spaces.singly import RowAnswer, row_answer

Answer: TypeAlias = Callable[[Asked], Any]


class UsualActor(Actor):
    """Stands for the model's own answers, which only the running model knows."""

    def act(self, requests: Requests, rng: np.random.Generator | None) -> tuple[Nested, None]:
        raise InputError('"usual" is known only while the model runs; write it as a rule for this')


class OtherQuestionsActor(Actor):
    """A trained actor, whose model had other labels or answers than the one that it now meets."""

    def __init__(self, actor: Actor, questions: Sequence[Question]) -> None:
        self.actor, self.questions = actor, questions

    def act(self, requests: Requests, rng: np.random.Generator | None) -> tuple[Nested, None]:
        raise InputError("the policy was trained on other labels or answers than the model has now")


class NamedRuleActor(RuleActor):
    """Its rules take features by name and the allowed answers, and give the model's own value.

    With `by_labels` they speak of answers as a run file does, and their amounts are clipped.
    """

    def __init__(
        self, rule: Rule | list[Rule], question: Question | None, *, by_labels: bool = False
    ) -> None:
        self.rules = rule if isinstance(rule, list) else [rule]
        self._question, self._by_labels = question, by_labels

    def answer(self, asked: Asked, member: int) -> Any:
        features, options = asked.features, asked.options
        if asked.context:
            features = [{**row, **asked.context} for row in features]
        allowed: Any = asked.bounds
        if options is not None:
            allowed = list(options if self._by_labels else options.values())
        try:
            value = self.rules[member % len(self.rules)](features, allowed)
        except (Exception, SystemExit) as error:
            raise rule_raised(error, 0) from error
        if self._by_labels:
            return amount_within(value, asked.bounds) if asked.bounds else value
        try:
            return asked.read(value, "its answer")
        except ContractError as error:
            raise RuleError(0, f"failed: {error}") from None

    def act(self, requests: Requests, rng: np.random.Generator | None) -> tuple[Nested, None]:
        """For states that were recorded earlier."""
        question, actions = self._question, []
        assert question
        for row in range(len(requests)):
            asked = Asked(question.named(take(requests.obs, row)), bounds=question.bounds)
            allowed: list[Any] = question.answers or []
            if requests.mask is not None:
                allowed = list(compress(allowed, requests.mask[row]))
            if question.lists_amounts:
                asked.bounds = allowed[0], allowed[-1]
            elif allowed:
                asked.options = {label: label for label in allowed}
            actions.append(asked.action_for(question, self.answer(asked, requests.stream[row])))
        return as_actions(question, actions), None


def as_actions(question: Question, numbers: Any) -> Nested:
    """A batch for the question's action space, from a number for each row."""
    if question.bounds:
        return np.asarray(numbers, np.float32).reshape(-1, 1)
    return np.asarray(numbers).astype(np.int64).reshape(-1)


def actions_from(questions: Sequence[Question], numbers: Any) -> Nested:
    """With several roles, each gets the numbers. Only those of an agent's own are read."""
    by_role = {each.role: as_actions(each, numbers) for each in questions}
    return by_role if len(by_role) > 1 else by_role.popitem()[1]


def usual_answer(asked: Asked) -> Any:
    if asked.usual is NO_USUAL:
        raise ContractError('the policy "usual" needs usual= in every call of ask and pick')
    return asked.usual


def random_answer(asked: Asked, rng: np.random.Generator) -> Any:
    if asked.options is not None:
        return list(asked.options)[rng.integers(len(asked.options))]
    if asked.bounds is None:
        return int(rng.integers(len(asked.features)))
    low, high = asked.bounds
    if type(low) is int:
        return int(rng.integers(low, int(high) + 1))
    return float(rng.uniform(low, high))


def fall_back(asked: Asked, error: Unfamiliar, warn_once: WarnOnce) -> Any:
    """No policy is asked about what it could only misread."""
    if asked.usual is NO_USUAL:
        raise ContractError(
            f"{error}, and never came up in the replications that the policy was built from; "
            "give usual=, which then answers, or let it come up more often"
        )
    warn_once(
        "unfamiliar",
        f"agent {asked.agent!r}: {error}. The policy cannot know that, so usual answers",
    )
    return asked.usual


class Answers:
    """`actor`'s answers in one scenario, as that of member `member` of `members`."""

    def __init__(
        self,
        questions: Sequence[Question],
        rng: np.random.Generator,
        warn_once: WarnOnce,
        *,
        sample: bool = False,
        member: int = 0,
        members: int = 1,
    ) -> None:
        self._questions, self._rng, self._warn_once = questions, rng, warn_once
        self._sample, self._member, self._members = sample, member, members

    def of(self, actor: Actor) -> Answer:
        own = self._answer_of(actor, self._questions)

        def answer(asked: Asked) -> Any:
            try:
                return own(asked)
            except Unfamiliar as error:
                return fall_back(asked, error, self._warn_once)

        return answer

    def _answer_of(self, actor: Actor, questions: Sequence[Question]) -> Answer:
        if isinstance(actor, UsualActor):
            return usual_answer
        if isinstance(actor, RandomActor):
            return partial(random_answer, rng=self._rng)
        if isinstance(actor, NamedRuleActor):
            return partial(actor.answer, member=self._member)
        if isinstance(actor, OtherQuestionsActor):
            return self._answer_of(actor.actor, actor.questions)
        if isinstance(actor, RolesActor):
            by_role = {q.role: self._answer_of(actor.actors[q.role], [q]) for q in questions}
            return lambda asked: by_role[asked.question_among(questions).role](asked)
        if len(questions) == 1 and not self._sample:
            (question,) = questions
            if quick := row_answer(actor, question.columns, self._member):
                return partial(_answer_singly, quick, questions)
        return partial(self._answer_in_a_batch, actor, questions)

    def _answer_in_a_batch(self, actor: Actor, questions: Sequence[Question], asked: Asked) -> Any:
        obs, mask = asked.as_input(question := asked.question_among(questions))
        requests = Requests(
            _batch_of_one(obs),
            None if mask is None else np.array([mask]),
            np.array([asked.stream * self._members + self._member]),
            np.array([asked.is_first]),
            np.array([asked.duration]),
        )
        actions = actor.act(requests, self._rng if self._sample else None)[0]
        return asked.answer_for(question, actions[0])


def _answer_singly(policy: RowAnswer, questions: Sequence[Question], asked: Asked) -> Any:
    obs, mask = asked.as_input(question := asked.question_among(questions))
    if type(obs) is dict:
        return int(policy({name: np.array(own, np.float32) for name, own in obs.items()}, None))
    return asked.answer_for(question, policy(question.columns.obs.read(obs), mask and bytes(mask)))


def _batch_of_one(obs: Any) -> Nested:
    if type(obs) is not dict:
        return np.array([obs], np.float32)
    batch = {"candidates": ragged([np.array(obs["candidates"], np.float32)])}
    return batch | ({"context": np.array([obs["context"]], np.float32)} if "context" in obs else {})
