"""The arguments of a training, checked and completed before anything is started or written."""

import math
import os
from collections.abc import Collection, Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from numbers import Real
from pathlib import Path
from typing import Any, cast

import msgspec

from sojourn.analysis.policies import as_playable, name_of_policy, read_baselines
from sojourn.core.discount import given_gamma
from sojourn.core.errors import InputError, positive_number, whole_number
from sojourn.core.objective import choose_objective
from sojourn.learn.algorithms import (
    ALGORITHMS,
    algorithm_with,
    find_learner,
    name_of,
    online_algorithm,
    stored_learner,
)
from sojourn.learn.auto import Auto
from sojourn.learn.learner import Learner
from sojourn.learn.runtime import find_device, find_encoder
from sojourn.learn.settings import Settings
from sojourn.policy.policy import Policy
from sojourn.runs.run import with_fixed_policies
from sojourn.scenarios.criterion import Criterion
from sojourn.sources.base import Source
from sojourn.sources.factory import EnvFactory
from sojourn.sources.model.source import SURVEY_KEY
from sojourn.sources.options import EnvOptions, env_options
from sojourn.store.header import Header
from sojourn.store.paths import refuse_existing, unused_path
from sojourn.store.reader import RunReader
from sojourn.store.retention import DEFAULT_KEEP, parse_keep
from sojourn.store.wal import warn_of_network_folder
from sojourn.store.writer import RunWriter
from sojourn.training.goals import Goals
from sojourn.training.options import DEFAULTS, OPTIONS, TrainingOptions, settings_among

DEFAULT_DECISIONS = 100_000
OPEN_SECONDS = 300
OPEN_GRACE = 30  # seconds that do not count, so that a quick training never depends on the clock
FEWEST_TO_RACE = 100_000, 10_000  # decisions; and for a KPI, which PPO alone may not improve
DEFAULT_ENVS = 16
DEFAULT_ENVS_PER_WORKER = 4


@dataclass(frozen=True)
class Budget:
    """Training ends at whichever limit comes first. Both count over all sittings of a run.

    One that `is_open` was not given, and a portfolio may double its decisions.
    """

    decisions: int | None
    seconds: float | None
    is_open: bool = False

    def spent(self, decisions: int, seconds: float) -> float:
        grace = OPEN_GRACE * self.is_open
        by_time = (seconds - grace) / ((self.seconds or math.inf) - grace)
        shares = decisions / (self.decisions or math.inf), by_time
        return min(max(shares), 1.0)


class TrainingConfig:
    """`arguments` are `TrainingOptions` and settings. A resumed run supplies those left out."""

    def __init__(self, env: Any, **arguments: Any) -> None:
        self.env = env
        given = {k: v for k, v in arguments.items() if k in OPTIONS and v is not None}
        self.given = cast(TrainingOptions, given)
        self.path = self._path()
        self.resumed = self._header_to_resume() if given.get("resume") else None
        self.renumber = "out" not in given  # whether a name that is taken gives way to the next
        if not (self.resumed or self.renumber):
            refuse_existing(self.path)
        self.options = options = cast(TrainingOptions, DEFAULTS | self._stored(given) | given)

        for_env = {name: given[name] for name in given.keys() & EnvOptions.__annotations__}
        stored = self.resumed.env_options if self.resumed else None
        self.factory = EnvFactory(env, **env_options(with_fixed_policies(for_env), stored))
        self.goals = Goals(options)
        self.goals.tell(self.factory)
        self.factory.questions = self.resumed.names.questions if self.resumed else []
        self.learner_type = self._learner_type(arguments.keys() - set(OPTIONS))
        self.is_portfolio = self.learner_type.is_portfolio
        self.algo = name_of(self.learner_type)
        self.settings = self._settings(settings_among(arguments, self.learner_type))
        self.encoder = self._encoder()
        self.memory = self._memory()
        self.device = find_device(options["device"])
        self.seed = whole_number("seed", options["seed"], minimum=0)
        self.given_gamma = given_gamma(options.get("gamma"), options.get("half_life"))
        self.given_objective = options.get("objective")
        choose_objective(self.given_objective, self.given_gamma is not None)
        self.budget = self._budget(is_portfolio=self.is_portfolio)

        self.env_name = self.factory.name
        self.workers = whole_number("workers", options.get("workers", 0), minimum=0)
        self.scenario_workers = self.workers if "workers" in given else None  # as a pool takes it
        self.cluster = options.get("cluster")
        if self.workers and self.cluster is not None:
            raise InputError("give workers or cluster, not both")
        self.plays_scenarios = self.is_portfolio or self.learner_type.has_population()
        self.envs = self.envs_for(self.learner_type)
        self.keep = options.get("keep", DEFAULT_KEEP)
        self.keep_bytes = parse_keep(self.keep)
        self.evaluate_every, self.stop_at = self._evaluation_period(), self._target_score()
        init = self._init()
        self.init = None if init is None else (name_of_policy(init), as_playable(init))
        against = options.get("against")
        self.wants_verdict = against not in (False, "none", ["none"]) and self.factory.can_reopen
        self.against = read_baselines(None if against in (False, "none", ["none"]) else against)
        self.report = self._report()
        if self.is_portfolio and self.budget == Budget(None, None):
            raise InputError(
                'algo="auto" shares out a budget, so it needs --decisions or --seconds'
            )
        if self.plays_scenarios:
            self._need_own_copies(f"algo={self.algo!r}", "use ppo")
        for option, value in {
            "init": self.init,
            "against": self.against,
            "a limit": self.goals.limits,
        }.items():
            if value:
                self._need_own_copies(option, "leave it out")
        if self.goals.limits and self.budget == Budget(None, None):
            raise InputError("limits are tested at the end of a budget: give decisions or seconds")

    def envs_for(self, kind: type[Learner]) -> int:
        """More copies make cheaper steps but fewer updates, which only a long run can afford."""
        if "envs" in self.options:
            return whole_number("envs", self.options["envs"])
        copies = DEFAULT_ENVS if self.cluster is None else DEFAULT_ENVS_PER_WORKER
        if self.workers > 1:
            copies *= 2  # each worker pays for each step, however few copies it has
        if self.factory.is_native_vector:
            budget = self.budget
            is_long = (budget.decisions or math.inf) >= 1e6 and (budget.seconds or math.inf) >= 20
            copies = kind.most_copies if is_long else 32
        return max(copies, self.workers)

    def criterion_for(self, header: Header, metadata: Mapping[str, Any]) -> Criterion:
        """What policies are judged by, wherever this training compares them."""
        return self.goals.criterion(header.objective, self.given_gamma is not None, metadata)

    def take_usual(self, metadata: Mapping[str, Any]) -> None:
        """A Model's usual answers are the baseline, and a baseline is the start, unless told."""
        before, survey = self.resumed, metadata.get(SURVEY_KEY)
        has_usual = bool(survey and survey.has_usual)
        was_usual = not before or before.against == ["usual"]
        if has_usual and "against" not in self.given and was_usual:
            self.against = {"usual": "usual"}
        can_imitate = self.learner_type in ALGORITHMS.values() and not self.memory
        if "init" in self.given or not (before.awaiting_init if before else can_imitate):
            return
        rules = [(name, each) for name, each in self.against.items() if _can_be_imitated(each)]
        if self.is_portfolio and rules:
            self.init = rules[0]
        elif has_usual:
            self.init = "usual", "usual"

    def connect(self) -> AbstractContextManager[Any]:
        """The Dask client to collect through, or None."""
        if self.cluster is None:
            return nullcontext()
        from sojourn.sources.cluster.dask import connect

        return connect(self.cluster)

    def open_source(self, kind: type[Learner]) -> Source:
        """Where `kind` collects elsewhere, one copy serves to tell the spaces and the metadata."""
        if self.cluster is not None or kind.is_portfolio or kind.has_population():
            return self.factory.open_to_train(1)
        return self.factory.open_to_train(self.envs_for(kind), self.workers)

    def open_writer(self, header: Header) -> RunWriter:
        """This settles `path`, which another training may have taken since it was chosen."""
        warn_of_network_folder(self.path)
        new = None if self.resumed else header
        writer = RunWriter(self.path, new, self.keep_bytes, renumber=self.renumber)
        self.path = writer.path
        return writer

    def refuse_change(self, name: str, before: object, now: object) -> None:
        raise InputError(f"cannot resume {self.path}: its {name} was {before}, and is now {now}")

    @property
    def _is_budget_given(self) -> bool:
        return bool(self.given.keys() & {"decisions", "seconds"})

    def _path(self) -> Path:
        if (out := self.given.get("out")) is None:
            if self.given.get("resume"):
                raise InputError("resume needs the run file to go on with: give --out")
            return unused_path(EnvFactory(self.env).name)
        if not isinstance(out, str | os.PathLike):
            raise InputError(f"out must be a path, not {out!r}")
        return Path(out).expanduser()

    def _header_to_resume(self) -> Header:
        if not self.path.exists():
            raise InputError(
                f"there is no run to resume at {self.path}; drop --resume to start one"
            )
        return RunReader(self.path).header()

    def _stored(self, given: Mapping[str, Any]) -> dict[str, Any]:
        """The resumed run's options, less those that something `given` stands in for."""
        if not self.resumed:
            return {}
        stored = msgspec.to_builtins(self.resumed.options) | {"seed": self.resumed.seed or 0}
        stored.pop("is_open", None)
        if not {"decisions", "seconds"} & stored.keys():
            stored["decisions"] = math.inf
        for alternatives in ({"gamma", "half_life"}, {"decisions", "seconds"}):
            if alternatives & given.keys():
                stored = {name: stored[name] for name in stored.keys() - alternatives}
        return dict(stored)

    def _learner_type(self, settings: Collection[str]) -> type[Learner]:
        if not self.resumed and "algo" in self.given:
            return find_learner(self.given["algo"])
        if not self.resumed:
            return Auto if not settings and self._can_race() else algorithm_with(settings)
        if (before := self.resumed.algo) is None:
            raise InputError(f"cannot resume {self.path}: it holds data, and was never trained")
        if "algo" not in self.given:
            return online_algorithm(name_of(stored_learner(self.path, before, None)))
        if name_of(kind := find_learner(self.given["algo"])) != before:
            self.refuse_change("algo", before, name_of(kind))
        return kind

    def _can_race(self) -> bool:
        given, budget = self.given, self._budget(is_portfolio=True)
        needs_ppo = given.get("memory") or given.get("device", "cpu") != "cpu"
        needs_ppo = needs_ppo or "encoder" in given or "envs" in given
        is_enough = (budget.decisions or math.inf) >= FEWEST_TO_RACE[self.goals.is_for_a_kpi]
        is_limited = bool(budget.decisions or budget.seconds)
        return is_enough and is_limited and not needs_ppo and self.factory.can_reopen

    def _settings(self, changes: dict[str, Any]) -> Settings:
        before = self.learner_type.Settings().changed(self.resumed.settings if self.resumed else {})
        settings = before.changed(changes)
        for name in self.learner_type.structural_settings if self.resumed else ():
            if getattr(settings, name) != getattr(before, name):
                self.refuse_change(name, getattr(before, name), getattr(settings, name))
        return settings

    def _init(self) -> Any:
        init, before = self.options.get("init"), self.resumed
        if init is False or init == "none":
            return None
        is_known = before and (before.init == "usual" or "against" in self.given)
        if before and before.awaiting_init and init is None and not is_known:
            raise InputError(
                f"{self.path} was stopped before it had taken over from {before.init}, and a run "
                "file holds no code: give it again, with --init or init="
            )
        return init if not before or before.awaiting_init else None

    def _report(self) -> Path | None:
        if (report := self.given.get("report")) is None:
            if "title" in self.given:
                raise InputError("a title is for a report: give report too")
            return None
        self._need_own_copies("report", "leave it out")
        if not self.wants_verdict:
            raise InputError("a report is of the verdict, which against=False leaves out")
        if not isinstance(report, str | os.PathLike) or Path(report).suffix.lower() != ".html":
            raise InputError(f"report must be the path of an .html file, not {report!r}")
        return Path(report).expanduser()

    def _encoder(self) -> Any:
        encoder = self.options.get("encoder")
        if self.resumed and (was_own := self.resumed.custom_encoder) != (encoder is not None):
            kinds = ["the default", "your own"]
            self.refuse_change("encoder", kinds[was_own], kinds[not was_own])
        return find_encoder(encoder)

    def _memory(self) -> bool:
        before = bool(self.resumed and self.resumed.memory)
        if not isinstance(memory := self.given.get("memory", before), bool):
            raise InputError(f"memory must be true or false, not {memory!r}")
        if self.resumed and memory != before:
            self.refuse_change("memory", before, memory)
        if memory and not self.learner_type.offers_memory:
            raise InputError(f"{self.algo} cannot learn a policy with memory; use ppo")
        return memory

    def _budget(self, *, is_portfolio: bool) -> Budget:
        decisions, seconds = self.options.get("decisions"), self.options.get("seconds")
        if self.resumed and self.resumed.options.is_open and not self._is_budget_given:
            return Budget(self.resumed.options.decisions, seconds, is_open=True)
        if decisions is seconds is None and is_portfolio:
            return Budget(2 * DEFAULT_DECISIONS, OPEN_SECONDS, is_open=True)
        if decisions is seconds is None:
            decisions = DEFAULT_DECISIONS
        return Budget(
            None if decisions in (None, math.inf) else whole_number("decisions", decisions),
            None if seconds is None else positive_number("seconds", seconds),
        )

    def _evaluation_period(self) -> int | None:
        if (period := self.options.get("evaluate_every")) is None:
            return None
        self._need_own_copies("evaluate_every", "use stop_at alone")
        return whole_number("evaluate_every", period)

    def _need_own_copies(self, option: str, instead: str) -> None:
        if self.factory.is_unity:
            raise InputError(f"{option} cannot run a second Unity scene; {instead}")
        if self.factory.is_built:
            raise InputError(
                f"{option} needs copies of its own, and {self.env_name} is built already; "
                "pass a function that builds it"
            )

    def _target_score(self) -> float | None:
        score = self.options.get("stop_at")
        if score is not None and not (isinstance(score, Real) and math.isfinite(score)):
            raise InputError(f"stop_at must be a score, not {score!r}")
        return None if score is None else float(score)


def _can_be_imitated(policy: Any) -> bool:
    return policy != "random" and not (isinstance(policy, Policy) and policy.actor.has_memory)
