"""The report of a training: its verdict, the what-ifs, and a short rule if there is one."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

from sojourn.analysis.compare import at_levels, play_actors
from sojourn.analysis.comparison import Comparison
from sojourn.analysis.explain import explain_actor
from sojourn.analysis.explanation import Explanation
from sojourn.analysis.setup import Setup
from sojourn.analysis.timelines import timelines_of
from sojourn.core.actor import Actor
from sojourn.core.errors import InputError
from sojourn.scenarios.jobs import ScenarioJob, scenario_seeds
from sojourn.scenarios.pool import ScenarioPool
from sojourn.sources.variation import is_range
from sojourn.training.session import Session

_MOST_LEAVES = 6
_MOST_SCENARIOS = 50, 200  # for each tree; and for each what-if


def write_report(
    session: Session, result: Comparison, actors: Mapping[str, Actor], job: ScenarioJob
) -> None:
    """`job` is that of the verdict, for the learned policy."""
    config, seed = session.config, session.config.seed
    result.timelines = timelines_of(session.pool, actors, job)
    fewer = job.part(0, _MOST_SCENARIOS[1])
    for levels in _levels_in(config.factory.options["vary"] or {}):
        for label, factory in at_levels(config.factory, levels).items():
            factory.questions = session.header.names.questions
            with ScenarioPool(
                factory, session.header.gamma, workers=config.scenario_workers
            ) as pool:
                outcomes = play_actors(pool, actors, fewer)
                what_if = Comparison(outcomes, result.criterion, Setup.of(pool, fewer, seed))
            result.what_ifs[label], what_if.baseline = what_if, result.baseline
    assert config.report
    result.save(config.report, title=config.options.get("title"), explanation=_rule(session, job))


def _levels_in(ranges: Mapping[str, Any]) -> Iterator[dict[str, list[Any]]]:
    """Each argument in turn at its ends and its middle, while the others are drawn."""
    for name, levels in ranges.items():
        if is_range(levels):
            low, high = levels
            is_whole = isinstance(low + high, int)
            levels = [low, (low + high) // 2 if is_whole else round((low + high) / 2, 10), high]
        yield {name: levels}


def _rule(session: Session, job: ScenarioJob) -> Explanation | None:
    config, count = session.config, min(len(job.seeds), _MOST_SCENARIOS[0])
    job = replace(job, seeds=scenario_seeds(config.seed, range(count), "choosing a tree"))
    if len(session.header.roles) > 1:
        return None
    with suppress(InputError):  # not every policy can be explained
        arguments = session.pool, job, session.criterion, config.seed, _MOST_LEAVES
        found = explain_actor(*arguments, progress=bool(config.options.get("progress")))
        return found if found.is_as_good else None
    return None
