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
from sojourn.learn.runtime import repeatable_on, torch_at_work
from sojourn.runs.run import Run, UsersCode
from sojourn.scenarios.outcomes import Outcome
from sojourn.store.header import Header
from sojourn.store.reader import RunReader
from sojourn.training.advice import Advice
from sojourn.training.budget import Stretch
from sojourn.training.by_scenarios import train_by_scenarios
from sojourn.training.by_steps import train_by_steps
from sojourn.training.callbacks import Callback, read_callbacks
from sojourn.training.choosing import train_alone
from sojourn.training.config import TrainingConfig
from sojourn.training.diagnostics import diagnose
from sojourn.training.display import displays_for, say_compiling
from sojourn.training.evaluator import Kept
from sojourn.training.portfolio import Portfolio
from sojourn.training.recorder import Stopped
from sojourn.training.session import Session, derived_seed
from sojourn.training.training import Training
from sojourn.training.verdict import give_verdict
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
            stack.enter_context(repeatable_on(config.device, derived_seed(config.seed, "device")))
            client = stack.enter_context(config.connect())
            source = stack.enter_context(closing(config.open_source(config.learner_type)))
            training.metadata, opened = source.metadata, stack.enter_context(ExitStack())
            config.take_usual(source.metadata)
            session = Session(training, self._callbacks, source, client, opened)
            session.refuse_unknown_goals()
            portfolio = Portfolio(session) if config.is_portfolio else None
            if not portfolio:
                kind, is_warm = config.learner_type, session.header.init is not None
                session.turn_to(session.new_learner(kind, config.settings, is_warm=is_warm))
            warm_start = WarmStart(session) if config.init else None
            if warm_start and not config.resumed:
                session.header.awaiting_init = (
                    portfolio.to_start_warm if portfolio else [config.algo]
                )
            finishing = stack.enter_context(ExitStack())
            training.writer = config.open_writer(session.header)
            stack.callback(self._close_writer)
            has_verdict = bool(config.resumed) and self._restore(session, portfolio)
            for callback in self._callbacks:
                callback.on_start(training)
                finishing.callback(callback.on_finish, training)
            self._train(session, partial(_learn, session, portfolio, warm_start, has_verdict))
        run = Run(config.path)
        run.code = UsersCode(config.factory, config.learner_type, config.encoder)
        return run

    def _restore(self, session: Session, portfolio: Portfolio | None) -> bool:
        """Take up the run where it was left. Returns whether its verdict still stands."""
        training, reader, header = self.training, RunReader(self.training.path), session.header
        totals, before = reader.totals(), training.writer.header
        training.decisions, training.episodes = totals.decisions, totals.episodes
        training.seconds = before.seconds
        training.recent_scores.extend(totals.recent_scores)
        was, now = ((each.options.decisions, each.options.seconds) for each in (before, header))
        training.has_finished = before.is_finished and was == now
        training.has_terminated = reader.has_terminated()
        if portfolio:
            portfolio.restore(reader)
        elif latest := reader.checkpoint("latest"):
            load_learner(training.learner, latest.tensors)
        training.learner.recall(lambda count: reader.batches(16_384, newest=count))
        is_changed, evaluator = self._record_change_of_env(before, header), session.evaluator
        changes = {"settings", "env", "env_options", "options", "names", "seed"}
        fields = {name: getattr(header, name) for name in changes}
        if header.against or not evaluator.chooses:
            fields |= {
                "against": header.against,
                "is_evaluated": before.is_evaluated and evaluator.chooses,
            }
        if is_changed or (before.verdict and not evaluator.chooses and training.progress < 1):
            fields |= {"verdict": None, "closing": None}
        if training.progress < 1:
            fields |= {"stop_reason": None, "is_finished": False}
        training.writer.update_header(**fields)
        if before.verdict and before.against and not header.against:
            warn(
                f"the verdict against {', '.join(before.against)} is withdrawn if the env or the "
                "chosen checkpoint changes; give against again to renew it"
            )
        if best := reader.checkpoint("best"):
            config = training.config
            policy = Run(config.path).whole_policy("best", config.encoder, config.learner_type)
            is_comparable = not is_changed and before.chosen_checkpoint == "latest"
            kept = Kept(policy.actor, best.decisions, best.tensors)
            evaluator.take_up(kept, best.score if is_comparable else None)
        return bool(before.verdict) and not is_changed

    def _record_change_of_env(self, before: Header, now: Header) -> bool:
        was, is_now = (
            {"env": header.env, **header.env_options, **header.options.goals}
            for header in (before, now)
        )
        if changed := _differences(was, is_now):
            self.training.record_event("env changed", {"before": was, "after": is_now})
            warn(
                f"{self.training.path} goes on with another environment ({changed}); "
                "its earlier episodes are from the old one, and evaluate will play the new one"
            )
        return bool(changed)

    def _train(self, session: Session, learn: Callable[[], None]) -> None:
        training, header = self.training, session.header
        details = {"settings": header.settings, "versions": header.versions}
        details |= msgspec.to_builtins(header.options)
        training.record_event("resume" if training.config.resumed else "start", details)
        training.start_clock()
        session.recorder.start()
        session.evaluator.start()
        try:
            with suppress(Stopped):
                learn()
            training.checkpoint()
            session.recorder.report_the_rest()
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
    session: Session, portfolio: Portfolio | None, warm_start: WarmStart | None, has_verdict: bool
) -> None:
    training, began_at = session.training, session.training.decisions

    def train(budget: Stretch) -> None:
        session.pricing.begin_turn(training.learner, budget)
        (train_by_scenarios if training.learner.has_population() else train_by_steps)(
            session, budget
        )

    if portfolio:
        portfolio.run(warm_start, train)
    else:
        if warm_start:
            warm_start.give_to(training.learner)
            training.checkpoint()
            is_faithful = warm_start.is_faithful(training.learner.actor)
            session.evaluator.note_warm_start(is_faithful=is_faithful)
            training.writer.update_header(awaiting_init=[])
        train_alone(session, train, training.progress if warm_start else 0)
    if training.stopping and training.progress < 1 and not training.reached_target:
        return
    training.checkpoint()  # before the judging, which may take long, and be killed
    training.writer.commit()
    has_trained, outcomes = training.decisions > began_at, list[Outcome]()
    if has_trained or not has_verdict:
        session.evaluator.finish()
    training.has_finished = not training.reached_target
    training.writer.update_header(is_finished=training.has_finished)
    is_wanted = has_trained or not has_verdict or session.config.against or session.config.report
    if session.config.wants_verdict and is_wanted and (session.config.report or session.can_play):
        with training.off_the_clock():
            outcomes += give_verdict(session)
    if training.progress >= 1 and has_trained:
        diagnose(session, outcomes)
