"""Stepping an environment at random, to report on its clock and on all that could mislead."""

import time
import warnings
from collections import Counter
from collections.abc import Callable
from contextlib import closing
from typing import Any, Unpack

import numpy as np

from sojourn.analysis.findings import Findings
from sojourn.analysis.watchdog import watchdog
from sojourn.core.actor import Requests
from sojourn.core.discount import choose_gamma, given_gamma, look_ahead_warning
from sojourn.core.errors import (
    ContractError,
    InputError,
    SojournWarning,
    WarnOnce,
    exit_as_error,
    positive_number,
    whole_number,
)
from sojourn.core.generators import seeded_globals
from sojourn.core.nested import Nested, concatenate, leaves
from sojourn.core.objective import choose_objective
from sojourn.core.ragged import stated_flags
from sojourn.envs.horizon import HORIZON_KEY
from sojourn.runs.run import with_fixed_policies
from sojourn.sources import determinism
from sojourn.sources.audit import KEEPS_STATISTICS
from sojourn.sources.base import Arrivals, Source
from sojourn.sources.contract import Contract, reward_timing_of
from sojourn.sources.factory import EnvFactory
from sojourn.sources.model.source import SURVEY_KEY
from sojourn.sources.options import EnvOptions
from sojourn.spaces.actors import RandomActor
from sojourn.spaces.bounds import doubts_about
from sojourn.spaces.candidates import Candidates

_STEPS_TO_REPLAY = 200
_NUMBERS_AT_ONCE = 1_000_000


def check(
    env: Any,
    *,
    decisions: int = 2000,
    gamma: float | None = None,
    half_life: float | None = None,
    seed: int = 0,
    timeout: float = 30,
    **options: Unpack[EnvOptions],
) -> Findings:
    """Step an environment at random, and report on its clock and on breaches of the contract.

    It also replays one seed, alone and beside a second copy, to find state outside the env.
    Print the result, or write `assert sojourn.check(env).ok` in a test of your own.

    Args:
        env: as for `train`.
        decisions: how many random ones to make.
        gamma: the discount to judge the time scale by. Default: the env's, else 0.99.
        half_life: instead of gamma, the time after which a reward counts half.
        seed: for the environment and the random actions.
        timeout: the seconds that one step may take. A slow env is also stepped no longer than
            twice this in all.
        **options: the options of `train` that say how to build the env, such as `horizon`.
    """
    decisions, seed = whole_number("decisions", decisions), whole_number("seed", seed, minimum=0)
    factory, given = EnvFactory(env, **with_fixed_policies(options)), given_gamma(gamma, half_life)
    timeout, findings = positive_number("timeout", timeout), Findings(factory.name)
    with warnings.catch_warnings(record=True) as caught, seeded_globals(seed):
        warnings.simplefilter("always", SojournWarning)
        try:
            # Unity has a timeout of its own, and may be waiting for someone to press Play.
            with watchdog(1e6 if factory.is_unity else timeout) as feed:
                with closing(factory.open(1)) as source:
                    findings.observation_space = source.observation_space
                    findings.action_space = source.action_space
                    findings.survey = source.metadata.get(SURVEY_KEY)
                    _read_metadata(findings, source, given)
                    if steps := _step_at_random(
                        findings, source, decisions, seed, feed, 2 * timeout
                    ):
                        _describe(findings, Arrivals.join(steps), HORIZON_KEY in source.metadata)
                if findings.ok and factory.can_reopen:
                    _replay(findings, factory, seed, feed, timeout)
        except ContractError as error:
            findings.breaches.append(str(error))
    for warning in caught:
        if not issubclass(warning.category, SojournWarning):
            warnings.warn_explicit(
                warning.message, warning.category, warning.filename, warning.lineno
            )
        elif (text := str(warning.message)) not in findings.advice + findings.breaches:
            (findings.breaches if KEEPS_STATISTICS in text else findings.advice).append(text)
    return findings


def _replay(
    findings: Findings, factory: EnvFactory, seed: int, feed: Callable[[], None], seconds: float
) -> None:
    def open_one() -> Source:
        return _Watched(factory.open(1), feed)

    found = determinism.replay(open_one, _STEPS_TO_REPLAY, seconds / 2, seed)
    findings.repeats = not (found.is_unseeded or found.outlasts_reset)
    if findings.survey:  # a Model that shares state is simply run one replication at a time
        found = found._replace(is_shared=False, global_generators=set())
    findings.breaches += found.faults()
    if names := " and ".join(sorted(found.global_generators)):
        findings.advice.append(
            f"it draws from the global generator of {names}. "
            "Sojourn seeds that, but must then evaluate one episode at a time; a generator of "
            "its own, such as self.np_random or the rng of build, is faster"
        )
    if found.is_unseeded:
        findings.advice.append(
            "one seed gives different episodes, so no run will repeat and no comparison is paired; "
            "draw every random number from the seed that it is given, and keep no global state"
        )
    if findings.survey and determinism.ignores_its_seed(open_one, _STEPS_TO_REPLAY, seconds / 4):
        findings.advice.append(
            "two seeds gave the same replication, so no verdict can be reached; draw the random "
            "numbers from the seed that the model is given, as in random.Random(seed)"
        )
    if found.outlasts_reset:
        findings.advice.append(
            f"its {found.outlasts_reset} depend on earlier episodes, as under a wrapper that keeps "
            "statistics; no run file holds that state, so a fresh copy will be another env"
        )
    feed()
    if (
        factory.has_native_vector
        and factory.target.entry_point
        and (part := factory.native_difference())
    ):
        outcome = "is used all the same" if factory.is_native_vector else "is not used"
        findings.advice.append(f"its native vector env differs in its {part}, and {outcome}")


class _Watched:
    """A source that tells the watchdog of each answer."""

    def __init__(self, source: Source, feed: Callable[[], None]) -> None:
        self._source, self._feed, self.reset, self.close = source, feed, source.reset, source.close
        self.stagger = source.stagger
        self.observation_space, self.action_space = source.observation_space, source.action_space
        self.metadata, self.copies = source.metadata, source.copies

    def step(self, streams: Any, actions: Nested) -> Arrivals:
        self._feed()
        return self._source.step(streams, actions)


def _read_metadata(findings: Findings, source: Source, given: float | None) -> None:
    try:
        findings.reward_timing = reward_timing_of(source.metadata)
    except InputError as error:
        findings.breaches.append(str(error))
    try:
        objective = choose_objective(None, given is not None, source.metadata.get("objective"))
        if objective == "average":
            findings.objective, findings.gamma = objective, 1.0
        elif (declared := source.metadata.get("gamma")) is not None:
            findings.gamma = choose_gamma(None, declared=declared)
            findings.gamma_origin = "from the env's metadata"
    except InputError as error:
        findings.breaches.append(str(error))
    if given is not None:
        findings.gamma, findings.gamma_origin = given, "as given"


def _step_at_random(
    findings: Findings,
    source: Source,
    decisions: int,
    seed: int,
    feed: Callable[[], None],
    seconds: float,
) -> list[Arrivals]:
    """Unlike the collector, this goes on after a breach, so as to find the others."""
    contract = Contract(source.observation_space, source.action_space)
    actor = RandomActor(source.action_space, seed)
    steps: list[Arrivals] = []
    first_seen: dict[str, tuple[int, str]] = {}
    counts, warn_once = Counter[str](), WarnOnce()
    unreadable, observations, deadline = [], list[Nested](), time.monotonic() + seconds
    try:
        arrivals = source.reset(seed)
        while True:
            findings.decisions += int((~arrivals.first).sum())
            for breach in contract.breaches(arrivals):
                first_seen.setdefault(breach.rule, (findings.decisions, breach.message))
                counts[breach.rule] += 1
            feed()
            due = ~(arrivals.terminated | arrivals.truncated)
            observations.append(obs := arrivals.obs)
            if isinstance(source.observation_space, Candidates):
                findings.set_sizes += map(len, obs["candidates"][due])
                observations.clear()  # the space has no bounds to hold them against
            if len(observations) * sum(x.size for x in leaves(arrivals.obs)) > _NUMBERS_AT_ONCE:
                _judge(warn_once, source, observations)
            arrivals.obs = ()  # no longer needed, and may be large
            steps.append(arrivals)
            if findings.decisions >= decisions or time.monotonic() > deadline:
                break
            requests = Requests(obs, arrivals.mask, arrivals.stream, arrivals.first).select(due)
            arrivals = source.step(requests.stream, actor.act(requests, None)[0])
    except SystemExit as request:
        unreadable = [str(exit_as_error(request))]
    except InputError as error:
        unreadable = [f"{error} (after {findings.decisions:,} decisions; the check stopped there)"]
    _judge(warn_once, source, observations)
    for rule, (decision, message) in first_seen.items():
        where = f"first at decision {decision:,}, {counts[rule]:,} in all"
        findings.breaches.append(f"{message} ({where})")
    findings.breaches += unreadable
    return steps


def _judge(warn_once: WarnOnce, source: Source, observations: list[Nested]) -> None:
    """Hold `observations` against their space, and let them go, since they may be large."""
    if observations:
        for topic, doubt in doubts_about(source.observation_space, concatenate(observations)):
            warn_once(topic, doubt)
    observations.clear()


def _describe(findings: Findings, seen: Arrivals, has_horizon: bool) -> None:
    acted, ended = ~seen.first, seen.terminated | seen.truncated
    findings.timed = bool(seen.timed[acted].any())
    valid = acted & (seen.timed == findings.timed) & np.isfinite(seen.duration)
    findings.durations = seen.duration[valid & (seen.duration >= 0)]
    findings.terminated = int(seen.terminated.sum())
    findings.truncated = int(ended.sum()) - findings.terminated
    if seen.events is not None:
        findings.decisions_with_events = len(np.unique(seen.events[:, 0]))
    if seen.mask is not None:
        findings.allowed_share = float(stated_flags(seen.mask[~ended]).mean())
    is_paid = not findings.survey or findings.survey.is_paid
    if is_paid and (advice := look_ahead_warning(findings.gamma, findings.durations)):
        findings.advice.append(advice)
    if findings.decisions and not ended.any() and not (has_horizon or findings.survey):
        findings.advice.append(
            f"no episode ended in {findings.decisions:,} decisions; "
            "if none ever does, scores and evaluation need a time limit: --horizon"
        )
