"""A training from its start or its last checkpoint to its end, however that comes."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing, suppress
from functools import partial
from typing import Any

import msgspec

from sojourn.core.errors import RunFileError, SojournError, warn
from sojourn.core.generators import seeded_globals
from sojourn.core.jit import before_compiling
from sojourn.learn.checkpoint import Diverged, load_learner
from sojourn.learn.nets.runtime import torch_at_work
from sojourn.learn.search import Search
from sojourn.learn.team import SearchingTeam
from sojourn.runs.run import Run, UsersCode
from sojourn.store.header import Header
from sojourn.store.reader import RunReader
from sojourn.training.advice import Advice
from sojourn.training.budget import Stage
from sojourn.training.by_scenarios import train_by_scenarios
from sojourn.training.by_steps import train_by_steps
from sojourn.training.callbacks import Callback, read_callbacks
from sojourn.training.config import TrainingConfig
from sojourn.training.diagnostics import diagnose
from sojourn.training.display import displays_for, say_compiling
from sojourn.training.evaluator import Rivals
from sojourn.training.race import Race
from sojourn.training.recorder import Stopped
from sojourn.training.session import Session, derived_seed
from sojourn.training.training import Training
from sojourn.training.warm_start import WarmStart


class TrainingLoop:
    """Runs a config to its budget or a `stop`, and then any config that the lab has put next."""

    def __init__(self, config: TrainingConfig, callbacks: Sequence[Callback] = ()) -> None:
        self.training = Training(config)
        users = read_callbacks(config.options["callbacks"])
        self._callbacks = [Advice(), *displays_for(config), *callbacks, *users]

    def stop(self) -> None:
        self.training.stop()

    def run(self) -> Run:
        run = self._run_once()
        while config := self.training.next_config:
            self.training = Training(config)
            run = self._run_once()
        return run

    def _run_once(self) -> Run:
        training, config = self.training, self.training.config
        with ExitStack() as stack:
            if config.options.get("progress"):
                stack.enter_context(before_compiling(say_compiling))
            stack.enter_context(torch_at_work())
            stack.enter_context(seeded_globals(derived_seed(config.seed, "globals")))
            client = stack.enter_context(config.connect())
            source = stack.enter_context(closing(config.open_source(config.learner_type)))
            training.metadata, opened = source.metadata, stack.enter_context(ExitStack())
            session = Session(training, self._callbacks, source, client, opened)
            race = Race(session) if config.is_auto else None
            if not race:
                session.turn_to(session.new_learner(config.learner_type, config.settings))
            warm_start = WarmStart(session) if config.init else None
            rivals = Rivals(session) if config.against else None
            finishing = stack.enter_context(ExitStack())
            training.writer = config.open_writer(session.header)
            stack.callback(self._close_writer)
            if config.resumed:
                self._restore(session, race, rivals)
            began_at = training.decisions
            for callback in self._callbacks:
                callback.on_start(training)
                finishing.callback(callback.on_finish, training)
            self._train(session, partial(_learn, session, race, warm_start, rivals))
        if training.progress >= 1 and training.decisions > began_at:
            diagnose(session)
        run = Run(config.path)
        run.code = UsersCode(config.factory, config.learner_type, config.encoder)
        return run

    def _restore(self, session: Session, race: Race | None, rivals: Rivals | None) -> None:
        """Take up the run where it was left."""
        training, reader, header = self.training, RunReader(self.training.path), session.header
        totals, before = reader.totals(), training.writer.header
        training.decisions, training.episodes = totals.decisions, totals.episodes
        training.seconds = before.seconds
        training.recent_scores.extend(totals.recent_scores)
        training.has_terminated = reader.has_terminated()
        if race:
            race.restore(reader)
        elif latest := reader.checkpoint("latest"):
            load_learner(training.learner, latest.tensors)
        training.learner.recall(lambda count: reader.batches(16_384, newest=count))
        self._record_change_of_env(before, header)
        changes = ("settings", "env", "env_options", "options", "names", "seed", "against")
        training.writer.update_header(**{name: getattr(header, name) for name in changes})
        best = reader.checkpoint("best")
        if best and rivals:
            config = training.config
            policy = Run(config.path).whole_policy("best", config.encoder, config.learner_type)
            rivals.take_up(policy.actor)
        elif before.against and not rivals:
            session.reports.keeps_best = False
            training.writer.update_header(against=before.against)
            warn(
                f"the best checkpoint was chosen against {', '.join(before.against)}, and stays "
                "as it is unless you give against again"
            )
        # Scores of training and of evaluation are not comparable.
        is_alike = bool(before.options.evaluate_every) == bool(header.options.evaluate_every)
        if best and best.score is not None and is_alike:
            session.reports.best_score = best.score

    def _record_change_of_env(self, before: Header, now: Header) -> None:
        was, is_now = ({"env": header.env, **header.env_options} for header in (before, now))
        if changed := _differences(was, is_now):
            self.training.record_event("env changed", {"before": was, "after": is_now})
            warn(
                f"{self.training.path} goes on with another environment ({changed}); "
                "its earlier episodes are from the old one, and evaluate will play the new one"
            )

    def _train(self, session: Session, learn: Callable[[], None]) -> None:
        training, header = self.training, session.header
        details = {"settings": header.settings, "versions": header.versions}
        details |= msgspec.to_builtins(header.options)
        training.record_event("resume" if training.config.resumed else "start", details)
        training.start_clock()
        session.reports.start()
        try:
            with suppress(Stopped):
                learn()
            training.checkpoint()
            session.reports.finish()
        except Diverged as error:
            training.record_event("error", {})
            raise SojournError(
                f"training diverged after {training.decisions:,} decisions: {error}; try a lower "
                f"learning_rate. {training.path} keeps its last sound checkpoint"
            ) from None
        except BaseException as error:
            training.record_event("error", {})
            with suppress(SojournError):  # the first error is the one to tell
                training.checkpoint()
            if training.decisions and not isinstance(error, RunFileError):
                error.add_note(f"What was learned so far is saved in {training.path}")
            raise
        is_done = training.progress >= 1 or training.reached_target
        training.record_event("finish" if is_done else "stop", {})

    def _close_writer(self) -> None:
        training = self.training
        if training.decisions or training.config.resumed or training.stopping:
            training.writer.close()
        else:
            training.writer.discard()  # so that the same command works once the env is mended


def _differences(before: dict[str, Any], after: dict[str, Any]) -> str:
    before, after = (msgspec.json.decode(msgspec.json.encode(each)) for each in (before, after))
    names = [name for name in before | after if before.get(name) != after.get(name)]
    return "; ".join(f"{name} was {before.get(name)}, now {after.get(name)}" for name in names)


def _learn(
    session: Session, race: Race | None, warm_start: WarmStart | None, rivals: Rivals | None
) -> None:
    training, began_at = session.training, session.training.decisions

    def begin() -> None:
        if warm_start:
            warm_start.give_to(training.learner)
            training.checkpoint()
            if rivals:
                rivals.compare(is_head_start=True)

    def train(stage: Stage) -> None:
        if isinstance(training.learner, Search | SearchingTeam):
            train_by_scenarios(session, stage, training.learner)
        else:
            train_by_steps(session, stage)

    if rivals:
        session.reports.compare, session.reports.keeps_best = rivals.compare, False
    if race:
        race.run(begin, train)
    else:
        begin()
        train(Stage(training, training.progress if warm_start else 0))
    is_done = training.progress >= 1 or training.reached_target
    if rivals and is_done and training.decisions > began_at:
        rivals.compare()
        rivals.give_verdict()
