"""Stepping an environment at random, to report on its clock and on breaches of the contract."""

from collections import Counter
from contextlib import closing
from typing import Any, Unpack

import numpy as np
from gymnasium import spaces

from sojourn.core.discount import choose_gamma, given_gamma, look_ahead_warning
from sojourn.core.errors import InputError, whole_number
from sojourn.core.nested import leaves, take
from sojourn.evaluation.findings import Findings
from sojourn.sources.base import Arrivals, Source
from sojourn.sources.contract import Contract, reward_timing_of
from sojourn.sources.factory import EnvFactory, EnvOptions
from sojourn.spaces.actions import ActionCodec
from sojourn.spaces.structure import parts_of


def check(
    env: Any,
    *,
    decisions: int = 2000,
    gamma: float | None = None,
    half_life: float | None = None,
    seed: int = 0,
    **options: Unpack[EnvOptions],
) -> Findings:
    """Step an environment at random, and report on its clock and on breaches of the contract.

    Print the result, or write `assert sojourn.check(env).ok` in a test of your own.

    Args:
        env: as for `train`.
        decisions: how many random ones to make.
        gamma: the discount to judge the time scale by. Default: the env's, else 0.99.
        half_life: instead of gamma, the time after which a reward counts half.
        seed: for the environment and the random actions.
        **options: the options of `train` that say how to build the env, such as `horizon`.
    """
    decisions, seed = whole_number("decisions", decisions), whole_number("seed", seed, minimum=0)
    factory, given = EnvFactory(env, **options), given_gamma(gamma, half_life)
    with closing(factory.open(1)) as source:
        findings = Findings(factory.name, source.observation_space, source.action_space)
        _read_metadata(findings, source, given)
        if steps := _step_at_random(findings, source, decisions, seed):
            _describe(findings, Arrivals.join(steps))
    return findings


def _read_metadata(findings: Findings, source: Source, given: float | None) -> None:
    try:
        findings.reward_timing = reward_timing_of(source.metadata)
    except InputError as error:
        findings.breaches.append(str(error))
    try:
        if (declared := source.metadata.get("gamma")) is not None:
            findings.gamma = choose_gamma(None, declared=declared)
            findings.gamma_origin = "from the env's metadata"
    except InputError as error:
        findings.breaches.append(str(error))
    if given is not None:
        findings.gamma, findings.gamma_origin = given, "as given"


def _step_at_random(
    findings: Findings, source: Source, decisions: int, seed: int
) -> list[Arrivals]:
    """Unlike the collector, this goes on after a breach, so as to find the others."""
    contract = Contract(source.observation_space, source.action_space)
    codec, rng = ActionCodec(source.action_space), np.random.default_rng(seed)
    steps: list[Arrivals] = []
    first_seen: dict[str, tuple[int, str]] = {}
    counts: Counter[str] = Counter()
    unreadable = []
    try:
        arrivals = source.reset(seed)
        while True:
            findings.decisions += int((~arrivals.first).sum())
            for breach in contract.breaches(arrivals):
                first_seen.setdefault(breach.rule, (findings.decisions, breach.message))
                counts[breach.rule] += 1
            _note_bounds(findings, arrivals)
            arrivals.obs = ()  # no longer needed, and may be large
            steps.append(arrivals)
            if findings.decisions >= decisions:
                break
            due = ~(arrivals.terminated | arrivals.truncated)
            actions = codec.random(int(due.sum()), take(arrivals.mask, due), rng)
            arrivals = source.step(arrivals.stream[due], actions)
    except InputError as error:
        unreadable = [f"{error} (after {findings.decisions:,} decisions; the check stopped there)"]
    for rule, (decision, message) in first_seen.items():
        where = f"first at decision {decision:,}, {counts[rule]:,} in all"
        findings.breaches.append(f"{message} ({where})")
    findings.breaches += unreadable
    return steps


def _note_bounds(findings: Findings, arrivals: Arrivals) -> None:
    advice = "some observations lie outside the bounds of their Box"
    parts = leaves(parts_of(findings.observation_space))
    for part, values in zip(parts, leaves(arrivals.obs), strict=True):
        outside = (
            isinstance(part, spaces.Box) and ((values < part.low) | (values > part.high)).any()
        )
        if outside and advice not in findings.advice:
            findings.advice.append(advice)


def _describe(findings: Findings, seen: Arrivals) -> None:
    acted, ended = ~seen.first, seen.terminated | seen.truncated
    findings.timed = bool(seen.timed[acted].any())
    valid = acted & (seen.timed == findings.timed) & np.isfinite(seen.duration)
    findings.durations = seen.duration[valid & (seen.duration >= 0)]
    findings.terminated = int(seen.terminated.sum())
    findings.truncated = int(ended.sum()) - findings.terminated
    if seen.events is not None:
        findings.decisions_with_events = len(np.unique(seen.events[:, 0]))
    if seen.mask is not None:
        findings.allowed_share = float(seen.mask[~ended].mean())
    if advice := look_ahead_warning(findings.gamma, findings.durations):
        findings.advice.append(advice)
    if findings.decisions and not ended.any():
        findings.advice.append(
            f"no episode ended in {findings.decisions:,} decisions; "
            "if none ever does, scores and evaluation need a time limit: --horizon"
        )
