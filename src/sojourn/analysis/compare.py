"""`compare`: several policies on the same scenarios."""

import copy
import itertools
import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, Unpack

from sojourn.analysis.comparison import Comparison
from sojourn.analysis.policies import AnyPolicy, actor_of
from sojourn.analysis.setup import Setup, as_text, settings_of
from sojourn.analysis.subject import Subject, read_scenarios, read_warmup, refuse_unmeasured, seated
from sojourn.analysis.timelines import timelines_of
from sojourn.core.actor import Actor
from sojourn.core.discount import given_gamma
from sojourn.core.errors import InputError, whole_number
from sojourn.progress import progress_bar
from sojourn.runs.run import Run, as_run
from sojourn.scenarios.criterion import Criterion
from sojourn.scenarios.jobs import ScenarioJob, scenario_seeds
from sojourn.scenarios.limits import Bounds
from sojourn.scenarios.outcomes import Outcome
from sojourn.scenarios.player import COPIES
from sojourn.scenarios.pool import ScenarioPool
from sojourn.sources.factory import EnvFactory
from sojourn.sources.options import EnvOptions
from sojourn.sources.variation import read_levels

MAX_WHAT_IFS = 100


def compare(
    env: Any,
    policies: Mapping[str, AnyPolicy],
    *,
    scenarios: int = 100,
    warmup: float = 0,
    seed: int = 0,
    measure: str | None = None,
    at_most: Bounds | None = None,
    at_least: Bounds | None = None,
    opponent: AnyPolicy | None = None,
    seat: Any = None,
    gamma: float | None = None,
    half_life: float | None = None,
    workers: int | None = None,
    cluster: Any = None,
    progress: bool | None = None,
    **options: Unpack[EnvOptions],
) -> Comparison:
    """Play every policy on the same scenarios, and say which is ahead.

    Args:
        env: as for `train`; or a run, for its own env.
        policies: by name. Each is a rule `(obs, mask) -> action`, a `Policy`, a `Run`, a run's
            path, "random" or a Model's "usual"; for agents with roles, also a dict of those by
            role. A run lends its gamma and env options, as in `evaluate`.
        scenarios: how many to play with each.
        warmup: the time at the start of each scenario that does not count.
        seed: the same seed gives the same scenarios.
        measure: what the verdict goes by. A KPI is better lower, unless you write "max:NAME".
            Default: what training improves. That is a run's own measure, or "reward_rate" for the
            average objective, "discounted_return" where a gamma is stated, and else "score".
        at_most: limits on the means of figures, as in `{"p90:wait": 240}`. A policy that breaks one
            is behind all that keep them. Default: a run's own; `{}` for none.
        at_least: likewise.
        opponent: for a PettingZoo game, the policy in every seat but one. The compared policies
            take each seat in turn, and only their own rewards count.
        seat: the one agent that they play instead.
        gamma: for the discounted return. Default: a run's, else the env's, else 0.99.
        half_life: instead of gamma, the time after which a reward counts half.
        workers: play in this many subprocesses, or 0 for none. Default: long work spreads over the
            machine's cores. The results are the same.
        cluster: or on a Dask cluster: an address, "local:N" or a `Client`.
        progress: show a bar on standard error. Default: only if that is a terminal.
        **options: the options of `train` that say how to build the env, such as `horizon`. Here
            `vary` lists levels, as in `{"demand": [1, 1.2]}`, and there is a verdict at each.
    """
    if not isinstance(policies, Mapping) or not policies:
        raise InputError(f'policies must be a dict such as {{"mine": rule}}, not {policies!r}')
    scenarios, seed = read_scenarios(scenarios), whole_number("seed", seed, minimum=0)
    given = {str(name): as_run(policy) or policy for name, policy in policies.items()}
    runs = [policy for policy in given.values() if isinstance(policy, Run)]
    if not isinstance(levels := options.pop("vary", None) or {}, Mapping):
        raise InputError(f'vary must be a dict such as {{"demand": [1, 1.2]}}, not {levels!r}')
    subject = Subject(env, runs, given_gamma(gamma, half_life), options)
    limits, warmup = subject.limits(at_most, at_least), read_warmup(warmup)
    spread = {
        "workers": workers,
        "cluster": cluster,
        "copies": scenarios if scenarios < COPIES else None,
    }

    def compare_on(factory: EnvFactory) -> Comparison:
        with ScenarioPool(factory, subject.gamma, **spread) as pool:
            actors = {name: actor_of(policy, pool.local) for name, policy in given.items()}
            seeds, first = scenario_seeds(seed, range(scenarios)), next(iter(actors.values()))
            job = seated(ScenarioJob(first, seeds, warmup=warmup), opponent, seat, pool.local)
            criterion = subject.criterion(pool.local.metadata, measure, limits)
            if len(actors) > 1:
                refuse_unmeasured(pool.local.metadata, measure, criterion)
            return compare_actors(pool, actors, job, criterion, seed, progress)

    if not levels:
        return compare_on(subject.factory)
    what_ifs = {
        label: compare_on(each) for label, each in at_levels(subject.factory, levels).items()
    }
    today = settings_of(subject.factory, {})
    nearest = max(
        what_ifs.values(), key=lambda each: len(each.setup.settings.items() & today.items())
    )
    result = copy.copy(nearest)
    result.what_ifs = what_ifs
    return result


def at_levels(factory: EnvFactory, levels: Mapping[str, Any]) -> dict[str, EnvFactory]:
    """For each combination of the levels, under a label."""
    levels = read_levels(levels)
    if (count := math.prod(map(len, levels.values()))) > MAX_WHAT_IFS:
        raise InputError(f"vary can make {MAX_WHAT_IFS} combinations at most, not {count:,}")
    points = (dict(zip(levels, each, strict=True)) for each in itertools.product(*levels.values()))
    return {
        ", ".join(f"{k}={as_text(v)}" for k, v in point.items()): factory.changed(env_args=point)
        for point in points
    }


def compare_actors(
    pool: ScenarioPool,
    actors: Mapping[str, Actor],
    job: ScenarioJob,
    criterion: Criterion,
    seed: int,
    progress: bool | None = False,
) -> Comparison:
    """`job` says which scenarios, and how. Each of `actors` takes the place of its actor."""
    outcomes = play_actors(pool, actors, job, progress)
    result = Comparison(outcomes, criterion, Setup.of(pool, job, seed))
    criterion.refuse_unknown(result.figures)
    result.timelines = timelines_of(pool, actors, job)
    return result


def play_actors(
    pool: ScenarioPool, actors: Mapping[str, Actor], job: ScenarioJob, progress: bool | None = False
) -> dict[str, list[Outcome]]:
    jobs = [replace(job, actor=actor, name=repr(name)) for name, actor in actors.items()]
    with progress_bar(progress) as show:

        def tell(part: ScenarioJob, outcomes: list[Outcome]) -> None:
            done = part.first + len(outcomes)
            show(done / len(job.seeds), f"{done:,} scenarios of {part.name}")

        outcomes = dict(zip(actors, pool.play(jobs, on_outcomes=tell), strict=True))
    if job.warmup and not any(each.duration for own in outcomes.values() for each in own):
        raise InputError(f"the warm-up of {job.warmup:g} leaves nothing of any scenario")
    return outcomes
