"""Training a search: each generation plays the same scenarios, and moves toward the better."""

from collections.abc import Sequence

from sojourn.core.actor import Actor
from sojourn.core.transitions import Transitions
from sojourn.evaluation.contest import Contest
from sojourn.evaluation.outcomes import Outcome
from sojourn.evaluation.scenarios import Play
from sojourn.learn.search import Population, Search
from sojourn.spaces.actors import RandomActor
from sojourn.training.sitting import Sitting
from sojourn.training.stage import Stage

_ROWS_TO_SCALE_BY = 20_000
_RESCALING_PERIOD = 16  # generations; and before that, after 1, 2, 4 and 8
_RANDOM_DECISIONS = 500
_SLACK = 0.85  # the last generation aims short of the budget, so that it is not cut off


class SearchTraining:
    def __init__(self, sitting: Sitting, stage: Stage, search: Search) -> None:
        self._sitting, self._stage, self._search = sitting, stage, search
        self._contest = Contest(self._play, sitting.goal, sitting.header.gamma, sitting.plan.seed)
        self._seen: list[Transitions] | None = None  # while observations are being gathered

    def run(self) -> None:
        stage, search = self._stage, self._search
        while not stage.is_over:
            trial = search.trial_decisions(stage.decisions, stage.progress)
            if search.generations.bit_count() <= 1 or not search.generations % _RESCALING_PERIOD:
                self._rescale(trial)
            if not stage.is_over:
                self._play_generation(trial)
            self._sitting.reports.evaluate_if_due()

    def _rescale(self, decisions: float) -> None:
        """By what the policy meets; before it has learned anything, by what chance does."""
        search, self._seen = self._search, []
        actor: Actor = search.actor
        if not (search.generations or search.has_head_start):
            actor = RandomActor(search.problem.action_space, self._sitting.plan.seed)
            decisions = max(decisions, _RANDOM_DECISIONS)
        left = self._stage.decisions_left
        self._contest.merits(lambda _: actor, 1, decisions, self._round_name, most_in_all=left)
        if self._seen:
            search.learn(Transitions.concatenate(self._seen), self._stage.progress)
        self._seen = None

    def _play_generation(self, trial: float) -> None:
        stage, search, left = self._stage, self._search, self._stage.decisions_left
        vectors = search.generation(stage.progress)
        if left < 1.5 * len(vectors) * trial and not search.settings.trial:
            trial = max(_SLACK * left / len(vectors), trial / 2)
        merits = self._contest.merits(
            lambda members: Population(search.actor, vectors[members]),
            len(vectors),
            trial,
            self._round_name,
            parts=self._sitting.players.count,
            most_in_all=left,
        )
        if not self._contest.ran_short:
            self._sitting.reports.after_learning(search.select(merits, stage.progress))

    @property
    def _round_name(self) -> str:
        return f"search {self._sitting.training.decisions}"

    def _play(self, plays: Sequence[Play]) -> list[list[Outcome]]:
        watch = None if self._seen is None else self._gather
        return self._sitting.tally.play(self._sitting.players, plays, watch)

    def _gather(self, batch: Transitions) -> None:
        if self._seen is not None and sum(map(len, self._seen)) < _ROWS_TO_SCALE_BY:
            self._seen.append(batch)
