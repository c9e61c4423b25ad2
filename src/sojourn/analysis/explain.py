"""`explain`: what a policy does, as the smallest decision tree that does about as well."""

import itertools
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any, Unpack

import numpy as np

from sojourn.analysis.compare import compare_actors
from sojourn.analysis.explaining.code import NamedRuleWriter, RuleWriter
from sojourn.analysis.explaining.examples import Examples, StateSample
from sojourn.analysis.explaining.features import ActionParts, features_of
from sojourn.analysis.explaining.fitting import TreeFitter
from sojourn.analysis.explaining.maps import ActionMap
from sojourn.analysis.explaining.priorities import PriorityExplainer
from sojourn.analysis.explaining.search import (
    MAX_LEAVES,
    Fit,
    TreeScorer,
    Trial,
    choose,
    is_unsure,
    sizes_up_to,
    try_trees,
)
from sojourn.analysis.explaining.tree import Tree, count_leaves, in_words
from sojourn.analysis.explanation import POLICY, TREE, Explanation
from sojourn.analysis.policies import (
    AnyPolicy,
    actor_for,
    as_callable,
    refuse_several_roles,
    rule_actor,
)
from sojourn.analysis.subject import Subject, read_scenarios, read_warmup, refuse_unmeasured, seated
from sojourn.core.actor import Actor
from sojourn.core.discount import given_gamma
from sojourn.core.errors import InputError, fraction, unknown_name, whole_number
from sojourn.core.estimate import Estimate
from sojourn.core.nested import Array
from sojourn.policy.policy import Policy
from sojourn.progress import progress_bar
from sojourn.runs.run import Run, as_run
from sojourn.scenarios.criterion import Criterion
from sojourn.scenarios.jobs import ScenarioJob, scenario_seeds
from sojourn.scenarios.limits import Bounds
from sojourn.scenarios.player import COPIES
from sojourn.scenarios.pool import ScenarioPool
from sojourn.sources.options import EnvOptions
from sojourn.spaces.actors import RandomActor
from sojourn.spaces.candidates import Candidates

TOLERANCE = 0.02
_EXAMPLES_A_SCENARIO = 150  # so that `scenarios` sets the effort of fitting too
_MOST_EXAMPLES = 30_000
_MOST_NUMBERS = 5_000_000  # in the policy's examples


def explain(
    policy: AnyPolicy,
    env: Any = None,
    *,
    role: str | None = None,
    scenarios: int = 100,
    max_leaves: int = MAX_LEAVES,
    tolerance: float = TOLERANCE,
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
) -> Explanation:
    """Find the smallest decision tree that does about as well as `policy` in the simulator.

    Trees are fitted on one set of scenarios and chosen on a second. The loss comes from a third.
    A choice among `Candidates` gets a priority formula in place of a tree.

    Args:
        policy: a rule `(obs, mask) -> action`, a `Policy`, a `Run` or a run's path.
        env: as for `train`. Default: the run's own.
        role: the one to explain, of a run with several. The others follow the run, unless `fixed`.
        scenarios: how many to play with each tree.
        max_leaves: the largest tree to try, 32 at most.
        tolerance: the loss that counts as about as well: this share of the policy's result, or of
            its lead over random actions if that is less.
        warmup: as for `compare`.
        seed: the same seed gives the same tree.
        measure: what trees are judged by, as for `compare`.
        at_most: limits that a tree must keep too, as for `compare`.
        at_least: likewise.
        opponent: as for `compare`.
        seat: as for `compare`.
        gamma: as for `compare`.
        half_life: as for `compare`.
        workers: as for `compare`.
        cluster: or on a Dask cluster.
        progress: show a bar on standard error. Default: only if that is a terminal.
        **options: the options of `train` that say how to build the env, such as `horizon`.
    """
    scenarios, seed = read_scenarios(scenarios), whole_number("seed", seed, minimum=0)
    tolerance, warmup = fraction("tolerance", tolerance), read_warmup(warmup)
    if (max_leaves := whole_number("max_leaves", max_leaves)) > MAX_LEAVES:
        raise InputError(f"max_leaves can be {MAX_LEAVES} at most, not {max_leaves}")
    runs = [run] if (run := as_run(policy)) else []
    chosen = as_callable(run or policy, "the policy comes first, and the env after it")
    if env is None and not run:
        raise InputError("explain needs an env as well, unless the policy is a run")
    if role is not None:
        options["fixed"] = _other_roles(run, role) | dict(options.get("fixed") or {})
    subject = Subject(run if env is None else env, runs, given_gamma(gamma, half_life), options)
    if type(chosen) is Policy:
        subject.factory.questions = chosen.names.questions
    with ScenarioPool(subject.factory, subject.gamma, workers=workers, cluster=cluster) as pool:
        seeds = scenario_seeds(seed, range(scenarios), "choosing a tree")
        refuse_several_roles("explain", pool.local)
        job = ScenarioJob(actor_for(chosen, pool.local), seeds, warmup=warmup)
        job = seated(job, opponent, seat, pool.local)
        limits = subject.limits(at_most, at_least)
        criterion = subject.criterion(pool.local.metadata, measure, limits)
        refuse_unmeasured(pool.local.metadata, measure, criterion)
        return explain_actor(pool, job, criterion, seed, max_leaves, tolerance, progress)


def _other_roles(run: Run | None, role: str) -> dict[str, Any]:
    if not (run and run.roles):
        raise InputError("role is for a run with roles; beside a rule, hold the others with fixed")
    if role not in run.roles:
        raise unknown_name("role", role, run.roles)
    return {other: run for other in run.roles if other != role}


def explain_actor(
    pool: ScenarioPool,
    job: ScenarioJob,
    criterion: Criterion,
    seed: int,
    max_leaves: int,
    tolerance: float = TOLERANCE,
    progress: bool | None = False,
) -> Explanation:
    """`job` has the policy, and the scenarios that choose among the trees."""
    if job.actor.has_memory:
        raise InputError("a policy with memory cannot be explained by one observation alone")
    kind = PriorityExplainer if isinstance(pool.local.observation_space, Candidates) else _Explainer
    with progress_bar(progress) as show:
        explainer = kind(pool, replace(job, is_final=False), criterion, seed, show)
        return explainer.run(max_leaves, tolerance)


class _Explainer:
    """`job` has the policy, and the scenarios that choose among the trees."""

    def __init__(
        self,
        pool: ScenarioPool,
        job: ScenarioJob,
        criterion: Criterion,
        seed: int,
        show: Callable[[float, str], None],
    ) -> None:
        self._pool, self._job, self._criterion = pool, job, criterion
        self._seed, self._show = seed, show
        player = pool.local
        self._features = features_of(player.observation_space, player.names.features)
        self._parts = ActionParts(player.action_space, player.names.actions)
        self._writer = RuleWriter(self._features, self._parts, player.observation_space)
        for question in player.names.questions:
            self._writer = NamedRuleWriter(self._features, self._parts, question)
        self._rng, self._visits = np.random.default_rng(seed), itertools.count()
        wanted = _EXAMPLES_A_SCENARIO * max(len(job.seeds), 20)
        width = len(self._features) + self._parts.width
        self._size = max(min(wanted, _MOST_EXAMPLES, _MOST_NUMBERS // width), 100)

    def run(self, max_leaves: int, tolerance: float) -> Explanation:
        job, parts = self._job, self._parts
        self._show(0, "watching the policy")
        scorer = TreeScorer(
            self._pool, job, self._criterion, RandomActor(parts.space, 0), tolerance
        )
        if len(self._pool.local.seats) > 1 and scorer.lead_over_random == (0, 0, 0):
            raise InputError(
                "in this game every policy scores the same against itself; "
                "give the trees an opponent to be judged against, such as --opponent random"
            )
        sample = self._sample(job, self._size)
        examples = Examples.of(job.actor, sample.requests(), parts)
        trials = self._trials(examples, sample.relative_durations(), scorer, max_leaves)
        best, played = choose(trials, scorer)

        self._show(1, "measuring the loss")
        actors = {POLICY: job.actor, TREE: self._actor(best.tree)}
        fresh = replace(job, seeds=scenario_seeds(self._seed, range(len(job.seeds))), is_final=True)
        comparison = compare_actors(self._pool, actors, fresh, self._criterion, self._seed)
        shares = TreeFitter(examples, parts).importance()
        order = np.argsort(-shares, kind="stable").tolist()
        mapped = {
            self._features[i].name: i for i in order[:2] if i == order[0] or shares[i] >= 0.005
        }
        result = Explanation(
            rule=self._writer.rule(best.tree),
            source=self._writer.source(best.tree),
            leaves=count_leaves(best.tree),
            importance={self._features[i].name: float(shares[i]) for i in order},
            agreement=self._agreement(actors[TREE]),
            comparison=comparison,
            lines=list(in_words(best.tree, self._features, parts)),
            losses_by_size=_losses_by_size(played, best, scorer),
            allowed_loss=scorer.allowed_loss,
            examples=len(examples),
            action_map=ActionMap(examples, parts, mapped),
            notes=comparison.notes,
        )
        return replace(
            result, notes=[*_notes(scorer, best, result.loss, max_leaves), *result.notes]
        )

    def _trials(
        self, examples: Examples, durations: Array, scorer: TreeScorer, max_leaves: int
    ) -> Iterator[Trial]:
        parts, sizes = self._parts, sizes_up_to(max_leaves)

        def by_decision(examples: Examples, leaves: int) -> Tree:
            self._show(sizes.index(leaves) / len(sizes), f"trying trees of size {leaves}")
            return TreeFitter(examples, parts).fit(leaves)

        def by_time(examples: Examples, leaves: int) -> Tree:
            """A brief action that is repeated, such as waiting, would else outvote the rest."""
            return by_decision(examples.weighted_by(durations, parts), leaves)

        def visit(tree: Tree) -> Examples:
            job = replace(self._job, actor=self._actor(tree), most_decisions=scorer.most_decisions)
            states = self._sample(job, self._size // 3).requests()
            return Examples.of(self._job.actor, states, parts)

        is_uneven = len(durations) and durations.max() > 1.5 * durations.min()
        fits: list[Fit] = [by_decision, by_time] if is_uneven else [by_decision]
        return try_trees(
            sizes, examples, fits, visit, lambda tree: scorer.trial(tree, self._actor(tree))
        )

    def _actor(self, tree: Tree) -> Actor:
        return rule_actor(self._writer.rule(tree), self._pool.local, by_labels=True)

    def _sample(self, job: ScenarioJob, size: int) -> StateSample:
        """From scenarios that nothing else plays. Short ones may give fewer than `size`."""
        sample = StateSample(size, self._parts, self._rng)
        purpose = f"visit {next(self._visits)}"
        for first in range(0, size // 16, COPIES):
            numbers = range(first, first + COPIES)
            seats = [job.seats[n % len(job.seats)] for n in numbers] if job.seats else ()
            seeds = scenario_seeds(self._seed, numbers, purpose)
            sample.visit(self._pool, replace(job, seeds=seeds, seats=seats, first=first))
            if sample.seen >= size:
                break
        return sample

    def _agreement(self, tree: Actor) -> float | None:
        """In states of the policy's that no tree was fitted on."""
        if not self._parts.choices:
            return None
        states = self._sample(self._job, self._size // 4).requests()
        ours, theirs = (
            Examples.of(actor, states, self._parts) for actor in (tree, self._job.actor)
        )
        is_same = (ours.choices == theirs.choices).all(axis=1)[theirs.is_free(self._parts)]
        return float(is_same.mean()) if len(is_same) else 1.0


def _losses_by_size(played: list[Trial], chosen: Trial, scorer: TreeScorer) -> dict[int, Estimate]:
    """Of the best tree of each size, but of the chosen one for its own."""
    worst_first = sorted(played, key=lambda trial: trial.mean_fitness)
    losses = {count_leaves(trial.tree): scorer.loss(trial) for trial in [*worst_first, chosen]}
    return dict(sorted(losses.items()))


def _notes(scorer: TreeScorer, chosen: Trial, loss: Estimate, max_leaves: int) -> Iterator[str]:
    if not scorer.can_stand_in(chosen):
        yield (
            f"no tree of up to {max_leaves} leaves did about as well as the policy, so this is the "
            "smallest that came close to the best of them. A feature that says more, such as the "
            "ratio of two others, often helps"
        )
    if is_unsure(loss, scorer.allowed_loss):
        yield (
            f"the loss may be as much as {loss.high:,.3g}, where the aim was "
            f"{scorer.allowed_loss:,.3g}; more scenarios would tell"
        )
    if scorer.lead_over_random.low <= 0:
        yield "the policy is not clearly better than random actions, so a tree matches it easily"
