"""Playing a model's scenarios one at a time, with the policy called where the model asks."""

from typing import Any
from zlib import crc32

import numpy as np

from sojourn.core.actor import Actor, Requests
from sojourn.core.errors import exit_as_error
from sojourn.core.nested import Array, Nested
from sojourn.scenarios.heartbeat import Heartbeat
from sojourn.scenarios.jobs import ScenarioJob, Watch
from sojourn.scenarios.outcomes import ROWS_IN_A_FINGERPRINT, EpisodeSums, Outcome
from sojourn.scenarios.seating import RulesDraws, blamed, rules_in
from sojourn.scenarios.stepping import play_group
from sojourn.sources.base import Window
from sojourn.sources.model.agents import Agent
from sojourn.sources.model.answers import Answer, Answers
from sojourn.sources.model.asked import Asked
from sojourn.sources.model.replication import Replication
from sojourn.sources.model.source import ModelSource
from sojourn.spaces.actors import RuleError


def play_model(
    source: ModelSource,
    job: ScenarioJob,
    gamma: float,
    watch: Watch | None,
    draws: RulesDraws,
    heartbeat: Heartbeat,
) -> list[Outcome]:
    """`job` has one scenario. The model is paused only if its decisions are to be watched."""
    rng = np.random.default_rng([job.seeds[0], 1])
    turn = {"member": job.first % job.members, "members": job.members}
    own = Answers(source.questions, rng, source.warn_once, sample=job.sample, **turn).of(job.actor)

    def by_rules(asked: Asked) -> Any:
        try:
            return draws.apart(own, asked)
        except RuleError as error:
            raise blamed(error, job.name, job.first // job.members) from error.__cause__

    answer = by_rules if rules_in(job) else own
    if watch:
        source.answer_with(answer)
        (outcome,) = play_group(source, job, _Given(source), gamma, watch, heartbeat)
        source.close()
    else:
        outcome = _play_unwatched(source, job, gamma, answer, heartbeat)
    outcome.has_terminated = outcome.is_whole and not source.survey.has_fixed_length
    if source.measure:  # so that every learner's scores are alike
        outcome.score = outcome.plain_return = source.final_reward(outcome.kpis)
    return [outcome]


def _play_unwatched(
    source: ModelSource, job: ScenarioJob, gamma: float, answer: Answer, heartbeat: Heartbeat
) -> Outcome:
    decisions = fingerprint = 0

    def decide(_: Agent, asked: Asked) -> Any:
        nonlocal decisions, fingerprint
        if decisions >= job.most_decisions:
            replication.abandon()
        if (decisions := decisions + 1) <= ROWS_IN_A_FINGERPRINT and job.is_final:
            fingerprint += crc32(ascii((asked.features, asked.context)).encode())
        heartbeat.count(1)
        return answer(asked)

    window = Window(job.warmup, job.until, gamma)
    replication = Replication(source.model, source.with_fixed_roles(decide), window)
    try:
        replication.run(job.seeds[0])
    except SystemExit as request:
        raise exit_as_error(request, "the model") from None
    totals, clock = replication.totals(), replication.clock.last
    sums = totals.duration, totals.plain_return, totals.discounted_return, totals.score
    return Outcome.of(
        totals,
        decisions=decisions,
        clock=clock,
        is_whole=replication.has_returned or clock >= source.model.horizon,
        fingerprint=fingerprint,
        by_episodes=EpisodeSums(1, *sums),
    )


class _Given(Actor):
    """Tells the collector of the answers that the model has had already."""

    def __init__(self, source: ModelSource) -> None:
        self._source = source

    def is_ours(self, streams: Array) -> Array:
        return np.ones(len(streams), bool)

    def act(self, requests: Requests, rng: np.random.Generator | None) -> tuple[Nested, Array]:
        return self._source.given_actions()
