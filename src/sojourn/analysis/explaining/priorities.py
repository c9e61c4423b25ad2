"""Explaining a choice among candidates: the shortest priority formula that does about as well."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import islice

import numpy as np

from sojourn.analysis.compare import compare_actors
from sojourn.analysis.explaining.formulas import Formula, FormulaFitter
from sojourn.analysis.explaining.search import TreeScorer, Trial, choose, is_unsure, sizes_up_to
from sojourn.analysis.explaining.tree import Line
from sojourn.analysis.explanation import POLICY, FormulaExplanation
from sojourn.analysis.policies import rule_actor
from sojourn.core.actor import Actor, Requests
from sojourn.core.errors import InputError
from sojourn.core.nested import Array
from sojourn.core.ragged import flat_mask, flatten, offsets_of, split
from sojourn.core.transitions import Transitions
from sojourn.scenarios.criterion import Criterion
from sojourn.scenarios.jobs import ScenarioJob, Watched, scenario_seeds
from sojourn.scenarios.pool import ScenarioPool
from sojourn.spaces.actors import RandomActor
from sojourn.spaces.candidates import Candidates

MAX_TERMS, MAX_NUMBERS = 8, 200
_CHOICES_A_SCENARIO, _MOST_CHOICES, _MOST_ROWS = 100, 5000, 30_000
_SCENARIOS_AT_ONCE, _MOST_VISITS = 4, 50


class PriorityExplainer:
    """`job` has the policy, and the scenarios that choose among the formulas."""

    def __init__(
        self,
        pool: ScenarioPool,
        job: ScenarioJob,
        criterion: Criterion,
        seed: int,
        show: Callable[[float, str], None],
    ) -> None:
        self._pool, self._job, self._criterion = pool, job, criterion
        self._seed, self._show, self._rng = seed, show, np.random.default_rng(seed)
        space = pool.local.observation_space
        assert isinstance(space, Candidates)
        self._space, self._names = space, space.features + space.context
        self._question = next(iter(pool.local.names.questions), None)
        if len(self._names) > MAX_NUMBERS:
            raise InputError(
                f"explain takes {MAX_NUMBERS} features and numbers of context at most, "
                f"not {len(self._names):,}"
            )

    def run(self, max_terms: int, tolerance: float) -> FormulaExplanation:
        job, space, name = self._job, self._space, FormulaExplanation.stand_in()
        self._show(0, "watching the policy")
        scorer = TreeScorer(
            self._pool, job, self._criterion, RandomActor(space.action_space, 0), tolerance
        )
        choices = self._choices("fitting a formula")
        shares = self._importance(choices)
        order = np.argsort(-shares, kind="stable").tolist()
        trials = self._trials(choices, order, scorer, min(max_terms, MAX_TERMS))
        best, played = choose(trials, scorer, lambda formula: len(formula.terms))

        self._show(1, "measuring the loss")
        formula, held_out = best.tree, self._choices("agreement")
        actors = {POLICY: job.actor, name: self._actor(formula)}
        fresh = replace(job, seeds=scenario_seeds(self._seed, range(len(job.seeds))), is_final=True)
        comparison = compare_actors(self._pool, actors, fresh, self._criterion, self._seed)
        words = " ".join(formula.in_words(space)).removeprefix("+ ")
        result = FormulaExplanation(
            rule=formula.rule(space, self._question),
            source=formula.source(space, self._question),
            leaves=len(formula.terms),
            importance={self._names[i]: float(shares[i]) for i in order},
            agreement=float(np.mean(_act(actors[name], held_out) == held_out.action)),
            comparison=comparison,
            lines=[Line(0, "take the candidate with the highest", words)],
            losses_by_size={len(trial.tree.terms): scorer.loss(trial) for trial in played},
            allowed_loss=scorer.allowed_loss,
            examples=len(choices),
            action_map=None,
            notes=list(comparison.notes),
        )
        if not scorer.can_stand_in(best):
            result.notes.append(
                "no short formula did about as well as the policy, so this is the shortest that "
                "came close to the best of them"
            )
        if is_unsure(result.loss, scorer.allowed_loss):
            result.notes.append("the loss is uncertain; more scenarios would tell")
        return result

    def _trials(
        self, choices: Transitions, order: list[int], scorer: TreeScorer, most: int
    ) -> Iterator[Trial]:
        columns, offsets = self._columns(choices)
        allowed = flat_mask(choices.mask, offsets)
        places = np.append(0, allowed.cumsum())  # of each row, once the forbidden ones are gone
        chosen = places[offsets[:-1] + choices.action]
        width, sizes = len(self._space.features), sizes_up_to(most)
        formulas = FormulaFitter(columns[allowed], places[offsets], chosen).formulas(
            [i for i in order if i < width], [i for i in order if i >= width]
        )
        found = list(islice(formulas, most)) or [Formula(((0.0, "{0}"),))]
        for size, formula in enumerate(found, 1):
            if size in sizes or size == len(found):
                self._show(size / most, f"trying a formula of size {size}")
                yield scorer.trial(formula, self._actor(formula))

    def _actor(self, formula: Formula) -> Actor:
        return rule_actor(formula.rule(self._space, self._question), self._pool.local)

    def _choices(self, purpose: str) -> Transitions:
        """An even draw of the policy's decisions that had two or more rows to choose from."""
        kept: list[Transitions] = []
        keys, seen = np.zeros(0), 0
        wanted = min(_CHOICES_A_SCENARIO * len(self._job.seeds), _MOST_CHOICES)

        def watch(watched: Watched) -> None:
            nonlocal kept, keys, seen
            if not len(batch := watched.batch[watched.is_ours]):
                return
            offsets = offsets_of(batch.obs["candidates"])
            options = np.diff(np.append(0, flat_mask(batch.mask, offsets).cumsum())[offsets])
            if count := int((is_open := options > 1).sum()):
                pool = Transitions.concatenate([*kept, batch[is_open]])
                keys, seen = np.append(keys, self._rng.random(count)), seen + count
                lowest = keys.argsort()[:wanted]
                starts = offsets_of(pool.obs["candidates"][lowest])[:-1]
                lowest = lowest[starts < _MOST_ROWS]
                kept, keys = [pool[lowest]], keys[lowest]

        for visit in range(_MOST_VISITS):
            seeds = scenario_seeds(self._seed, range(_SCENARIOS_AT_ONCE), f"{purpose} {visit}")
            seats = (list(self._job.seats) * len(seeds))[: len(seeds)]
            self._pool.play([replace(self._job, seeds=seeds, seats=seats)], watch=watch)
            if seen > len(keys):
                break
        if not kept:
            raise InputError("the policy never had two candidates, so there is nothing to explain")
        return kept[0]

    def _columns(self, choices: Transitions) -> tuple[Array, Array]:
        rows, offsets = flatten(choices.obs["candidates"].tolist())
        if self._space.context:
            rows = np.c_[rows, choices.obs["context"].repeat(np.diff(offsets), axis=0)]
        return rows, offsets

    def _importance(self, choices: Transitions) -> Array:
        """Each number's share in the choices that change when it alone is shuffled."""
        some, width = choices[:1000], len(self._space.features)
        rows, offsets = flatten(some.obs["candidates"].tolist())
        owners, changes = np.arange(len(some)).repeat(np.diff(offsets)), np.zeros(len(self._names))
        original = some.obs
        for i in range(len(changes)):
            if i < width:
                shuffled = rows.copy()
                shuffled[:, i] = rows[np.lexsort((self._rng.random(len(rows)), owners)), i]
                some.obs = original | {"candidates": split(shuffled, offsets)}
            else:
                some.obs = original | {"context": original["context"].copy()}
                self._rng.shuffle(some.obs["context"][:, i - width])
            changes[i] = np.mean(_act(self._job.actor, some) != some.action)
        shares: Array = changes / (changes.sum() or 1)
        return shares


def _act(actor: Actor, choices: Transitions) -> Array:
    rows = len(choices)
    requests = Requests(choices.obs, choices.mask, np.arange(rows), np.ones(rows, bool))
    actions: Array = actor.act(requests, None)[0]
    return actions
