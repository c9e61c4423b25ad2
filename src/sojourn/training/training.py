"""A training that is under way, as callbacks see it."""

import math
import time
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from numbers import Real
from pathlib import Path
from typing import Any

from msgspec.structs import replace as replace_struct

from sojourn.core.actor import Actor
from sojourn.core.errors import InputError
from sojourn.core.objective import RecentRate
from sojourn.learn.checkpoint import actor_with, save_learner
from sojourn.learn.learner import Learner
from sojourn.learn.settings import Settings
from sojourn.learn.team import kind_of
from sojourn.policy.policy import Policy, policy_of_role
from sojourn.store.writer import RunWriter, add_metric_to_closed
from sojourn.training.config import Budget, TrainingConfig

RECENT_EPISODES = 100


class Training:
    """What a `Callback` is given: the run so far, and the means to stop it or add to its record.

    Attributes:
        decisions: how many have been completed, counting those before a resume.
        episodes: how many have ended.
        seconds: the training time so far.
        learner: the `Learner` at work. Under "auto" it changes as the race goes.
        is_paused: whether a client of the lab has paused it.
    """

    learner: Learner
    actor: Actor
    writer: RunWriter
    metadata: Mapping[str, Any]  # the environment's

    def __init__(self, config: TrainingConfig) -> None:
        self.config = config
        self.next_config: TrainingConfig | None = None  # set before a `stop`, it is run next
        self.decisions = self.episodes = 0
        self.seconds = 0.0
        self.recent_scores: deque[float] = deque(maxlen=RECENT_EPISODES)
        self.rates = RecentRate()
        self.stopping = self.reached_target = self.is_paused = self.has_terminated = False
        self.has_finished = False  # if what is left of the budget is too little to use
        self.log_listeners: list[Callable[[str, float], None]] = []
        # No tick comes during a pause, so a display that shows one redraws from here.
        self.pause_listeners: list[Callable[[Training], None]] = []
        self._clock_zero = time.monotonic()

    @property
    def path(self) -> Path:
        """The run file."""
        return self.config.path

    @property
    def progress(self) -> float:
        """The share of the budget that is spent, from 0 to 1."""
        return 1.0 if self.has_finished else self.config.budget.spent(self.decisions, self.seconds)

    @property
    def recent_score(self) -> float | None:
        """The mean score of the last 100 episodes, or None until one has ended."""
        return sum(self.recent_scores) / len(self.recent_scores) if self.recent_scores else None

    @property
    def recent_rate(self) -> float | None:
        """The reward per unit of time over roughly the last twentieth of the decisions."""
        return self.rates.rate

    def stop(self) -> None:
        """End after the current step, with a checkpoint. Safe from any thread or signal handler."""
        self.stopping = True

    def log(self, name: str, value: float) -> None:
        """Record a figure of your own at the current number of decisions, for `Run.metrics`."""
        if not isinstance(name, str) or name in ("", "decisions", "seconds", "score"):
            raise InputError(f"a figure cannot be called {name!r}; give it a name of its own")
        value = value.item() if getattr(value, "ndim", None) == 0 else value  # type: ignore[attr-defined]
        if not isinstance(value, Real) or math.isinf(value):
            raise InputError(f"the figure {name!r} must be one finite number, not {value!r}")
        if self.writer.is_closed:
            add_metric_to_closed(self.path, self.decisions, self.seconds, name, float(value))
            return
        self.writer.add_metrics(self.decisions, self.seconds, {name: float(value)})
        for listener in self.log_listeners:
            listener(name, float(value))

    def policy(self, role: str | None = None) -> Policy:
        """A copy of the policy as it is now. Where several roles learn, name one."""
        return policy_of_role(self.whole_policy(), role, self.writer.header.roles, "the training")

    # The rest is for the loop and the lab.

    def whole_policy(self) -> Policy:
        learner = self.learner
        problem = replace(learner.problem, device="cpu")
        actor = actor_with(self.actor.weights(), kind_of(learner), problem, learner.settings)
        return Policy(
            actor, problem.observation_space, problem.action_space, self.writer.header.names
        )

    @property
    def settings(self) -> Settings:
        """As the run file states them: those of a race, and not of its current contender."""
        return self.config.settings if self.config.is_portfolio else self.learner.settings

    def set_budget(self, budget: Budget) -> None:
        self.config.budget, self.has_finished = budget, False
        options = replace_struct(self.writer.header.options, decisions=budget.decisions)
        self.writer.update_header(options=options)

    def forget_recent(self) -> None:
        """For when another policy takes over."""
        self.recent_scores.clear()
        self.rates = RecentRate()

    def start_clock(self) -> None:
        self._clock_zero = time.monotonic() - self.seconds

    def read_clock(self) -> None:
        self.seconds = time.monotonic() - self._clock_zero

    @contextmanager
    def off_the_clock(self) -> Iterator[None]:
        """Time inside the block is not training time."""
        since = time.monotonic()
        try:
            yield
        finally:
            self._clock_zero += time.monotonic() - since

    @contextmanager
    def paused(self) -> Iterator[None]:
        with self.off_the_clock():
            try:
                self._set_paused(True)
                yield
            finally:
                self._set_paused(False)

    def _set_paused(self, is_paused: bool) -> None:
        self.is_paused = is_paused
        for listener in self.pause_listeners:
            listener(self)

    def change_settings(self, changes: dict[str, Any]) -> None:
        """Learn with other settings from the next update on."""
        self.learner.reconfigure(changes)
        settings = self.learner.settings.as_data()
        self.writer.update_header(settings=settings)
        self.record_event("settings", {name: settings[name] for name in changes})

    def checkpoint(self, name: str = "latest", score: float | None = None) -> None:
        score = self.recent_score if score is None else score
        self.writer.set_checkpoint(name, self.decisions, score, save_learner(self.learner))

    def record_event(self, kind: str, detail: object) -> None:
        self.writer.add_event(self.decisions, self.seconds, kind, detail)
