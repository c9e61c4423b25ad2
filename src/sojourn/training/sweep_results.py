"""The runs of a sweep, judged on the same scenarios."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from sojourn.analysis.compare import play_actors
from sojourn.analysis.policies import actor_of
from sojourn.core.estimate import Estimate
from sojourn.policy.policy import Policy
from sojourn.runs.run import Run
from sojourn.scenarios.criterion import Criterion
from sojourn.scenarios.intervals import estimate_mean
from sojourn.scenarios.jobs import ScenarioJob, scenario_seeds
from sojourn.scenarios.limits import Status
from sojourn.scenarios.outcomes import MEASURES
from sojourn.scenarios.pool import ScenarioPool
from sojourn.scenarios.results import PairedResults
from sojourn.store.header import to_json
from sojourn.training.config import TrainingConfig
from sojourn.training.sweep import SweepRun

_RECENT_EPISODES, _SCENARIOS = 100, (10, 100)


class Row(NamedTuple):
    """A point of the grid, or a rule. Intervals are over seeds, or for one run over scenarios."""

    figures: dict[str, Estimate]
    statuses: Counter[Status]  # of its runs, if they have limits
    curve: str | None  # None for a rule


class SweepResults(NamedTuple):
    rows: dict[str, Row]
    criteria: list[Criterion]  # none if the env cannot play scenarios
    scenarios: int


def judge(jobs: Sequence[SweepRun], asked: int | None, wanted: Sequence[str]) -> SweepResults:
    """`wanted` are more columns, beside the KPIs and those of the runs' criteria."""
    if not (scenarios := asked or _affordable_scenarios(jobs[0])):
        return SweepResults(_by_training_episodes(jobs), [], 0)
    seeds = scenario_seeds(0, range(scenarios))  # as `compare` has them
    runs: dict[str, list[PairedResults]] = {job.label: [] for job in jobs}
    rules: dict[tuple[str, str], tuple[str, PairedResults]] = {}  # by name and env
    for job in jobs:
        config, run = job.config(), Run(job.path)
        header, policy = run.reader.header(), _policy_of(run, config)
        config.factory.questions = []  # a rule answers the model's own
        env = to_json([header.env_options, header.gamma, config.goals.warmup])
        with ScenarioPool(config.factory, header.gamma) as pool:
            config.take_usual(pool.local.metadata)
            criterion = config.criterion_for(header, pool.local.metadata)
            policies = {n: rule for n, rule in config.against.items() if (n, env) not in rules}
            actors = {n: actor_of(p, pool.local) for n, p in (policies | {"": policy}).items()}
            played = play_actors(
                pool, actors, ScenarioJob(actors[""], seeds, warmup=config.goals.warmup)
            )
        runs[job.label].append(PairedResults({"": played.pop("")}, criterion))
        for name, outcomes in played.items():
            rules[name, env] = (
                job.curve,
                PairedResults({"": outcomes}, criterion._replace(limits=())),
            )
    criteria = [each.criterion for own in runs.values() for each in own]
    columns = [*wanted, *(column for each in criteria for column in each.columns)]
    curves, counts = {job.label: job.curve for job in jobs}, Counter(name for name, _ in rules)
    rows = {label: _row(own, columns, curves[label]) for label, own in runs.items()}
    for (name, _), (curve, results) in rules.items():
        rows[f"{name} at {curve}" if counts[name] > 1 else name] = _row([results], columns, None)
    return SweepResults(rows, criteria, scenarios)


def _affordable_scenarios(job: SweepRun) -> int:
    """About as many as make up a run's own decisions. 0 if one alone takes more."""
    config, run = job.config(), Run(job.path)
    if not config.factory.can_reopen:
        return 0
    decisions = run.reader.totals().decisions
    with ScenarioPool(config.factory, run.gamma, copies=1) as pool:
        actor = actor_of(_policy_of(run, config), pool.local)
        ((first,),) = pool.play([ScenarioJob(actor, [0], most_decisions=decisions, is_final=False)])
    return int(np.clip(decisions / max(first.decisions, 1), *_SCENARIOS)) * first.is_whole


def _policy_of(run: Run, config: TrainingConfig) -> Policy:
    return run.whole_policy(run.checkpoint, config.encoder, config.learner_type)


def _row(runs: list[PairedResults], asked: list[str], curve: str | None) -> Row:
    def figure(column: str) -> Estimate:
        means = [each.mean("", column) for each in runs if each.figures.has(column)]
        return means[0] if len(means) == 1 else estimate_mean(np.array([m.mean for m in means]))

    every = dict.fromkeys([*asked, *(column for each in runs for column in each.columns)])
    figures = {c: figure(c) for c in every if any(each.figures.has(c) for each in runs)}
    return Row(figures, Counter(each.status("") for each in runs if each.criterion.limits), curve)


def _by_training_episodes(jobs: Sequence[SweepRun]) -> dict[str, Row]:
    import pandas as pd

    def figures(job: SweepRun) -> dict[str, float]:
        run = Run(job.path)
        episodes = run.episodes().query("not interrupted").tail(_RECENT_EPISODES)
        means = episodes.rename(columns={"reward": "plain_return"}).mean(numeric_only=True)
        rate = run.reader.recent_rate()
        means["reward_rate"] = means["plain_return"] / means["duration"] if rate is None else rate
        return {name: means[name] for name in MEASURES}

    runs = pd.DataFrame(map(figures, jobs), index=[job.label for job in jobs], dtype=float)
    return {
        str(label): Row({str(n): estimate_mean(own[n].to_numpy()) for n in own}, Counter(), "")
        for label, own in runs.groupby(level=0, sort=False)
    }
