"""`against`: the greedy policy beside those it is to beat, as training goes and at its end."""

import math
from dataclasses import replace

import numpy as np

from sojourn.analysis.compare import actor_of, compare_actors
from sojourn.core.actor import Actor
from sojourn.core.errors import warn
from sojourn.core.estimate import estimate_known
from sojourn.core.nested import Array
from sojourn.scenarios.outcomes import Outcome
from sojourn.scenarios.player import ScenarioJob, scenario_seeds
from sojourn.training.budget import Stage
from sojourn.training.session import Session

_SHARE_TO_CHOOSE, _SHARE_TO_JUDGE = 0.04, 0.2  # beside the budget, for each policy and comparison
_LEAST_SCENARIOS, _MOST_SCENARIOS = 10, 1000


class Rivals:
    """Their scenarios are no part of the budget, and nothing is learned from them."""

    def __init__(self, session: Session) -> None:
        self._session, self._pool, config = session, session.pool, session.config
        self._actors = {n: actor_of(p, self._pool.local) for n, p in config.against.items()}
        name, actor = next(iter(self._actors.items()))
        (first,) = self._play(actor, name, scenario_seeds(config.seed, range(1), "against"))
        self._scenario_decisions = max(first.decisions, 1)
        self._seeds = self._scenarios(_SHARE_TO_CHOOSE, _LEAST_SCENARIOS, "against")
        self._merits = {name: self._merits_of(actor, name) for name, actor in self._actors.items()}
        self._best: Actor | None = None
        self._best_merits = np.zeros(0)
        self._is_head_start = False

    def take_up(self, best: Actor) -> None:
        """Go on from the best checkpoint of an earlier session."""
        self._best, self._best_merits = best, self._merits_of(best, "the policy")
        self._is_head_start = self._session.header.init is not None

    def compare(self, *, is_head_start: bool = False) -> None:
        """Record the lead over each, and keep the policy as the best checkpoint if it is."""
        training, sign = self._session.training, self._session.criterion.sign
        actor = training.whole_policy().actor
        with training.off_the_clock():
            merits = self._merits_of(actor, "the policy")
        for name, theirs in self._merits.items():
            training.log(f"lead_over_{name}", estimate_known(merits - theirs).mean)
        if self._best is None or self._is_better(merits, is_head_start):
            self._best, self._best_merits, self._is_head_start = actor, merits, is_head_start
            mean = estimate_known(merits).mean
            training.checkpoint("best", None if math.isnan(mean) else sign * mean)

    def give_verdict(self) -> None:
        """The best checkpoint against the others, on scenarios that had no part in choosing it."""
        session, training = self._session, self._session.training
        assert self._best
        ours = next(n for n in ("the learned policy", "the new policy") if n not in self._actors)
        seeds = self._scenarios(
            _SHARE_TO_JUDGE, 2 * _LEAST_SCENARIOS, f"verdict {training.decisions}"
        )
        with training.off_the_clock():
            actors, play = {ours: self._best} | self._actors, ScenarioJob(self._best, seeds)
            result = compare_actors(
                self._pool, actors, play, session.criterion, session.config.seed
            )
        sentences = [
            replace(result, figures={name: result.figures[name] for name in (ours, other)}).verdict
            for other in self._actors
        ]
        story = " ".join(sentences).replace(f". {ours}", f". {ours.capitalize()}")
        verdict = f"On {len(seeds):,} fresh scenarios: {story}"
        if ahead := [name for name in self._actors if result.is_ahead(name, ours)]:
            verdict = f"Training lost to {' and '.join(ahead)}. {verdict} {self._advice()}"
            warn(verdict)
        training.writer.update_header(verdict=verdict)
        training.record_event("verdict", result.to_data())

    def _is_better(self, merits: Array, is_head_start: bool) -> bool:
        """A head start is known to be good, so a lucky draw must not replace it."""
        lead = estimate_known(merits - self._best_merits)
        if np.isnan(lead.mean):
            return bool(np.isnan(self._best_merits).all())
        return lead.low > 0 if self._is_head_start and not is_head_start else lead.mean >= 0

    def _advice(self) -> str:
        session = self._session
        is_endless = session.criterion.column == "score" and not session.training.has_terminated
        ideas = {
            'algo="auto"': not session.config.is_auto,
            'objective="average"': is_endless,
            "init= with the policy that won": session.header.init is None,
            "more decisions": True,
        }
        tries = ", ".join(idea for idea, applies in ideas.items() if applies)
        return f"Try {tries}, and check that the observation holds all that it looks at."

    def _scenarios(self, share: float, least: int, purpose: str) -> list[int]:
        count = share * Stage(self._session.training).decisions / self._scenario_decisions
        numbers = range(int(np.clip(count, least, _MOST_SCENARIOS)))
        return scenario_seeds(self._session.config.seed, numbers, purpose)

    def _merits_of(self, actor: Actor, name: str) -> Array:
        return self._session.criterion.merits(self._play(actor, name, self._seeds))

    def _play(self, actor: Actor, name: str, seeds: list[int]) -> list[Outcome]:
        return self._pool.play(ScenarioJob(actor, seeds, name=name))
