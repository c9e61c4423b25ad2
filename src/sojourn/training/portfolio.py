"""`algo="auto"`: successive halving (Jamieson and Talwalkar, 2016) over the learners that apply.

All contenders train alike, and their greedy policies race on the same scenarios. The better ones
go on, until one is left or two cannot be told apart. Every race also has the best policy so far in
it, so none is ever lost.
"""

import math
from itertools import islice
from typing import TypeAlias

from sojourn.learn.algorithms import contenders
from sojourn.learn.checkpoint import Diverged, load_learner
from sojourn.learn.learner import Learner
from sojourn.learn.replay_learner import ReplayLearner
from sojourn.learn.settings import Settings
from sojourn.policy.checkpoint import algo_in, read_checkpoint
from sojourn.scenarios.racing import Race
from sojourn.store.header import RaceResult
from sojourn.store.reader import RunReader
from sojourn.training.budget import Allotment, BudgetShare, OwnTurn
from sojourn.training.choosing import (
    EARLIER,
    Train,
    last_race,
    race_for_the_run,
    shares_of,
    train_alone,
)
from sojourn.training.doubling import Doubling
from sojourn.training.evaluator import Kept
from sojourn.training.session import Session
from sojourn.training.turns_ahead import turns_ahead
from sojourn.training.warm_start import WarmStart

_Entries: TypeAlias = dict[str, tuple[type[Learner], Settings]]


class Portfolio:
    """A training that is resumed goes on with those that were still standing."""

    def __init__(self, session: Session) -> None:
        self._session, self._training = session, session.training
        self._entries = contenders(session.problem, BudgetShare(self._training).decisions)
        goals = session.config.goals
        is_paid_for_it = goals.limits and not goals.is_only_returned(session.source.metadata)
        if goals.is_for_a_kpi and not is_paid_for_it:
            self._entries = _for_a_kpi(self._entries)
        if session.criterion.limits:  # a replay holds rewards at prices that no longer apply
            self._entries = {
                name: each
                for name, each in self._entries.items()
                if not issubclass(each[0], ReplayLearner)
            }
        if "algo" not in session.config.given and not session.can_play:
            self._entries = dict(islice(self._entries.items(), 1))
        self._warm = _to_start_warm(self._entries) if session.header.init else []
        self._has_twin = 1 < len(self._entries) == len(self._warm)
        if self._has_twin:  # a poor rule would hold them all back
            name, entry = next(iter(self._entries.items()))
            self._entries[f"{name} from scratch"] = entry
        self._learners = {name: self._new_learner(name) for name in self._entries}
        self._standing, self._shares = list(self._learners), dict.fromkeys(self._learners, 0.0)
        self._doubling = Doubling(self._training)
        session.turn_to(self._learners[self._standing[0]])

    @property
    def to_start_warm(self) -> list[str]:
        return list(self._warm)

    def restore(self, reader: RunReader) -> None:
        header, latest = reader.header(), reader.checkpoint("latest")
        at_work = header.contender or (latest and algo_in(read_checkpoint(latest.tensors)))
        for name, learner in self._learners.items():
            if saved := latest if name == at_work else reader.checkpoint(name):
                load_learner(learner, saved.tensors)
        standing = header.standing or ([header.race.winner] if header.race else [])
        self._standing = [name for name in self._learners if name in standing] or self._standing
        self._shares |= dict.fromkeys(self._standing, self._training.progress / len(self._standing))
        current = at_work if at_work in self._learners else self._standing[0]
        self._session.turn_to(self._learners[current])

    def run(self, warm_start: WarmStart | None, train: Train) -> None:
        training, evaluator = self._training, self._session.evaluator
        if warm_start:
            self._begin_warm(warm_start)
        if len(self._learners) == 1:
            self._record_winner(Race([], {}, None))
            return train_alone(self._session, train, training.progress if warm_start else 0)
        evaluator.leave_choosing()
        earlier = None
        with turns_ahead(self._session) as self._ahead:
            while training.progress < 1 and (last := self._halve(train, earlier)):
                if not self._doubling.decide(last, EARLIER if earlier else None):
                    break
                self._shares = {name: share / 2 for name, share in self._shares.items()}
                earlier, self._standing = evaluator.best, list(self._learners)
                training.writer.update_header(standing=self._standing)
        return None

    def _halve(self, train: Train, earlier: Kept | None) -> Race | None:
        """Spend the budget. Returns the last race, or None if training is stopped before it."""
        session, training, shares = self._session, self._training, shares_of(self._session)
        session.pricing.is_last_turn = is_tied = False
        while len(self._standing) > 1 and not is_tied:
            is_first = len(self._standing) == len(self._learners)
            entrants = self._round(shares.to_train, train)
            if training.stopping:
                return None
            needed = entrants if session.criterion.limits else ()  # one that breaks them may mend
            result = race_for_the_run(session, entrants, shares.to_race, needed)
            self._doubling.note(result, {name: self._entries[name][0] for name in entrants})
            ranking = [n for n in session.pricing.by_promise(result) if n in self._standing]
            # The first race is early for a learner that starts slowly, so it drops only a third.
            # A twin must not cost a further round.
            places = 2 / 3 * (len(ranking) - self._has_twin) if is_first else len(ranking) / 2
            going_on = max(min(math.ceil(places), len(ranking) - 1), 1)
            is_last = going_on == 1 < len(ranking) and not session.criterion.limits
            is_tied = is_last and _are_tied(result, *ranking[:2])
            self._keep(ranking[: going_on + is_tied], result)
        session.pricing.is_last_turn = True
        finals = self._round(1 - shares.to_choose, train)
        if training.stopping:
            return None
        result = last_race(session, finals | ({EARLIER: earlier} if earlier else {}))
        if len(finals) > 1:
            self._keep([name for name in result.ranking if name in finals][:1], result)
        return result

    def _keep(self, names: list[str], result: Race) -> None:
        self._standing = [name for name in self._standing if name in names] or self._standing[:1]
        self._training.writer.update_header(standing=self._standing)
        if len(self._standing) == 1:
            self._record_winner(result)

    def _round(self, share_of_rest: float, train: Train) -> dict[str, Kept]:
        """A turn for each that is standing. Those that diverge have no checkpoint."""
        training, ahead, names = self._training, self._ahead, list(self._standing)
        share, kept = share_of_rest * (1 - training.progress) / len(names), dict[str, Kept | None]()
        # Helpers take turns from the end of the line, and this process from its front.
        line = sorted(names, key=lambda name: ahead.suits(self._learners[name]))
        staying = sum(not ahead.suits(self._learners[name]) for name in names)
        waves = max(math.ceil(len(names) / (1 + ahead.helpers)), staying)

        def allotment(name: str) -> Allotment:
            own = Allotment.of(training, self._shares[name], share)
            return own._replace(seconds=own.seconds * len(names) / waves)

        for place, name in enumerate(line):
            for later in line[:place:-1]:
                ahead.offer(self._learners[later], allotment(later))
            kept[name] = (
                None if training.stopping else self._take_turn(name, allotment(name), train)
            )
            self._shares[name] += share
        return {name: own for name in names if (own := kept[name])}

    def _take_turn(self, name: str, allotment: Allotment, train: Train) -> Kept | None:
        """It goes on as if its budget had been raised. None if it diverges."""
        training = self._training
        self._turn_to(name)
        training.record_event("contender", {"algo": name})
        try:
            self._learners[name] = self._ahead.take(
                self._learners[name], lambda: train(OwnTurn(training, allotment))
            )
            last = self._saved_as(name)
            return self._session.pricing.most_promising() or last
        except Diverged:
            if len(self._standing) == 1 and not self._session.evaluator.best:
                raise
            training.record_event("diverged", {"algo": name})
            self._standing = [each for each in self._standing if each != name] or [name]
            self._learners[name] = self._new_learner(name)
            self._session.turn_to(self._learners[name])
            return None
        finally:
            self._session.recorder.interrupt()

    def _begin_warm(self, warm_start: WarmStart) -> None:
        """The closest of the imitations is the start."""
        training, evaluator, starts = self._training, self._session.evaluator, {}
        for name in list(awaiting := self._session.header.awaiting_init):
            if name in self._learners:
                self._turn_to(name)
                warm_start.give_to(self._learners[name])
                starts[name] = self._saved_as(name)
            awaiting.remove(name)
        if len(self._learners) == 1:
            evaluator.note_warm_start(is_faithful=warm_start.is_faithful(training.learner.actor))
        elif starts:
            closest = min(starts.values(), key=lambda kept: warm_start.error_of(kept.actor))
            evaluator.choose(closest, is_warm_start=warm_start.is_faithful(closest.actor))
        training.checkpoint()
        training.writer.update_header(awaiting_init=[])

    def _saved_as(self, name: str) -> Kept:
        kept, training = self._session.evaluator.snapshot(), self._training
        training.writer.set_checkpoint(name, kept.decisions, training.recent_score, kept.checkpoint)
        return kept

    def _turn_to(self, name: str) -> None:
        session, training = self._session, self._training
        if training.learner is not self._learners[name]:
            session.recorder.report_the_rest()
            training.forget_recent()
            session.turn_to(self._learners[name])
        training.writer.update_header(contender=name)
        training.checkpoint()

    def _record_winner(self, last: Race) -> None:
        training = self._training
        means = {name: last.means.get(name, math.nan) for name in self._learners}
        record = RaceResult(
            winner=self._standing[0],
            measure=(last.results or self._session).criterion.column,
            figures={name: mean if math.isfinite(mean) else None for name, mean in means.items()},
            decisions=training.decisions,
            seconds=training.seconds,
        )
        training.writer.update_header(race=record)
        training.record_event("race", record)

    def _new_learner(self, name: str) -> Learner:
        return self._session.new_learner(*self._entries[name], name, is_warm=name in self._warm)


def _are_tied(race: Race, leader: str, second: str) -> bool:
    return not race.is_surely_better(leader, second)


def _for_a_kpi(entries: _Entries) -> _Entries:
    """Population methods improve it directly. Of the others, which go by rewards, one will do."""
    first = next(iter(entries))
    return {n: each for n, each in entries.items() if n == first or each[0].has_population()}


def _to_start_warm(entries: _Entries) -> list[str]:
    """Those that can make use of a start. The others may find what the rule leads away from."""
    firsts: dict[type[Learner], str] = {}
    for name, (kind, _) in entries.items():
        firsts.setdefault(kind, name)
    return [name for kind, name in firsts.items() if kind.gains_by_a_start]
