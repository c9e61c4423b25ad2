"""`compare`: several policies on the same scenarios."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, Unpack

from sojourn.analysis.comparison import Comparison
from sojourn.analysis.policies import AnyPolicy, actor_of
from sojourn.analysis.setup import Setup
from sojourn.analysis.subject import Subject, read_scenarios, read_warmup, refuse_unmeasured, seated
from sojourn.analysis.timelines import timeline_of
from sojourn.core.actor import Actor
from sojourn.core.discount import given_gamma
from sojourn.core.errors import InputError, whole_number
from sojourn.progress import progress_bar
from sojourn.runs.run import Run, as_run
from sojourn.scenarios.criterion import Criterion
from sojourn.scenarios.jobs import ScenarioJob, scenario_seeds
from sojourn.scenarios.outcomes import Outcome
from sojourn.scenarios.player import COPIES
from sojourn.scenarios.pool import ScenarioPool
from sojourn.sources.options import EnvOptions


def compare(
    env: Any,
    policies: Mapping[str, AnyPolicy],
    *,
    scenarios: int = 100,
    warmup: float = 0,
    seed: int = 0,
    measure: str | None = None,
    opponent: AnyPolicy | None = None,
    seat: Any = None,
    gamma: float | None = None,
    half_life: float | None = None,
    workers: int = 0,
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
        opponent: for a PettingZoo game, the policy in every seat but one. The compared policies
            take each seat in turn, and only their own rewards count.
        seat: the one agent that they play instead.
        gamma: for the discounted return. Default: a run's, else the env's, else 0.99.
        half_life: instead of gamma, the time after which a reward counts half.
        workers: play in this many subprocesses. The results are the same.
        cluster: or on a Dask cluster: an address, "local:N" or a `Client`.
        progress: show a bar on standard error. Default: only if that is a terminal.
        **options: the options of `train` that say how to build the env, such as `horizon`.
    """
    if not isinstance(policies, Mapping) or not policies:
        raise InputError(f'policies must be a dict such as {{"mine": rule}}, not {policies!r}')
    scenarios, seed = read_scenarios(scenarios), whole_number("seed", seed, minimum=0)
    given = {str(name): as_run(policy) or policy for name, policy in policies.items()}
    runs = [policy for policy in given.values() if isinstance(policy, Run)]
    subject = Subject(env, runs, given_gamma(gamma, half_life), options)
    spread = {
        "workers": workers,
        "cluster": cluster,
        "copies": scenarios if scenarios < COPIES else None,
    }
    with ScenarioPool(subject.factory, subject.gamma, **spread) as pool:
        actors = {name: actor_of(policy, pool.local) for name, policy in given.items()}
        seeds, first = scenario_seeds(seed, range(scenarios)), next(iter(actors.values()))
        job = seated(
            ScenarioJob(first, seeds, warmup=read_warmup(warmup)), opponent, seat, pool.local
        )
        criterion = subject.criterion(pool.local.metadata, measure)
        if len(actors) > 1:
            refuse_unmeasured(pool.local.metadata, measure, criterion)
        return compare_actors(pool, actors, job, criterion, seed, progress)


def compare_actors(
    pool: ScenarioPool,
    actors: Mapping[str, Actor],
    job: ScenarioJob,
    criterion: Criterion,
    seed: int,
    progress: bool | None = False,
    *,
    with_timelines: bool = True,
) -> Comparison:
    """`job` says which scenarios, and how. Each of `actors` takes the place of its actor."""
    jobs = {name: replace(job, actor=actor, name=repr(name)) for name, actor in actors.items()}
    with progress_bar(progress) as show:

        def tell(part: ScenarioJob, outcomes: list[Outcome]) -> None:
            done = part.first + len(outcomes)
            show(done / len(job.seeds), f"{done:,} scenarios of {part.name}")

        outcomes = dict(zip(jobs, pool.play(list(jobs.values()), on_outcomes=tell), strict=True))
    result = Comparison(outcomes, criterion, Setup.of(pool, job, seed))
    if job.warmup and not any(each.duration for own in outcomes.values() for each in own):
        raise InputError(f"the warm-up of {job.warmup:g} leaves nothing of any scenario")
    criterion.refuse_unknown(result.figures)
    if with_timelines:
        result.timelines = {name: timeline_of(pool, each) for name, each in jobs.items()}
    return result
