"""The arguments of a training, checked and completed before anything is started or written."""

import itertools
import math
import os
import re
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec

from sojourn.core.discount import choose_gamma, log_of
from sojourn.core.errors import InputError, positive_number, unknown_name, whole_number
from sojourn.learn.algorithms import find_device, learner_type
from sojourn.learn.learner import Settings
from sojourn.learn.nets.networks import Encoder
from sojourn.sources.base import Source
from sojourn.sources.factory import EnvFactory
from sojourn.sources.loading import load_object
from sojourn.store.header import Header, to_json
from sojourn.store.reader import RunReader
from sojourn.store.retention import DEFAULT_KEEP, parse_keep
from sojourn.store.writer import refuse_existing

DEFAULT_DECISIONS = 100_000
DEFAULT_ENVS = 16
DEFAULT_ENVS_PER_WORKER = 4


@dataclass(frozen=True)
class Budget:
    """Training ends at whichever limit comes first. Both count over all sittings of a run."""

    decisions: int | None
    seconds: float | None

    def spent(self, decisions: int, seconds: float) -> float:
        shares = decisions / (self.decisions or math.inf), seconds / (self.seconds or math.inf)
        return min(max(shares), 1.0)


class Plan:
    """See `train` for the arguments. On resuming, those left out come from the run file."""

    def __init__(
        self,
        env: Any,
        *,
        algo: str = "ppo",
        gamma: float | None = None,
        half_life: float | None = None,
        decisions: int | None = None,
        seconds: float | None = None,
        seed: int = 0,
        out: str | os.PathLike[str] | None = None,
        resume: bool = False,
        envs: int | None = None,
        device: str = "cpu",
        workers: int = 0,
        cluster: Any = None,
        keep: str | int | None = None,
        encoder: Encoder | str | None = None,
        horizon: float | None = None,
        decision_period: int | None = None,
        env_args: dict[str, Any] | None = None,
        **settings: Any,
    ) -> None:
        given = locals()
        self.arguments = {name: given[name] for name in ("env", *ARGUMENTS)}
        self.algo, self.learner_type = algo, learner_type(algo)
        self.seed = whole_number("seed", seed, minimum=0)
        self.device = find_device(device)
        self.workers = whole_number("workers", workers, minimum=0)
        self.cluster = cluster
        if workers and cluster is not None:
            raise InputError("give workers or cluster, not both")
        self.encoder = load_object(encoder) if isinstance(encoder, str) else encoder
        self._gamma = None if gamma is half_life is None else choose_gamma(gamma, half_life)

        if not isinstance(out, str | os.PathLike | None):
            raise InputError(f"out must be a path, not {out!r}")
        if not isinstance(env_args, dict | None):
            raise InputError(f"env_args must be a table of names and values, not {env_args!r}")
        if resume and out is None:
            raise InputError("resume needs the run file to go on with: give --out")
        self.path = _unused_path(EnvFactory(env).name) if out is None else Path(out).expanduser()
        self.resumed = self._header_to_resume() if resume else None
        if not resume:
            refuse_existing(self.path)
        stored = self.resumed.env_options if self.resumed else {}
        self.factory = EnvFactory(
            env,
            stored.get("env_args", {}) | (env_args or {}),
            stored.get("horizon") if horizon is None else horizon,
            stored.get("decision_period") if decision_period is None else decision_period,
        )
        self.env_name = self.factory.name
        earlier = self.resumed.notes if self.resumed else {}

        self.settings = self._settings(settings)
        self.keep = earlier.get("keep", DEFAULT_KEEP) if keep is None else keep
        self.keep_bytes = parse_keep(self.keep)
        if decisions is seconds is None:
            decisions, seconds = earlier.get("decisions", DEFAULT_DECISIONS), earlier.get("seconds")
        self.budget = Budget(
            None if decisions in (None, math.inf) else whole_number("decisions", decisions),
            None if seconds is None else positive_number("seconds", seconds),
        )
        if envs is None:
            envs = earlier.get("envs") or self._default_envs()
        self.envs = whole_number("envs", envs)

    def connect(self) -> AbstractContextManager[Any]:
        """The Dask client to collect through, or None."""
        if self.cluster is None:
            return nullcontext()
        from sojourn.sources.cluster.dask import connect

        return connect(self.cluster)

    def open_source(self) -> Source:
        """With a cluster, one copy here serves only to tell the spaces and the metadata."""
        return self.factory.open(self.envs if self.cluster is None else 1, self.workers)

    def would_make(self, header: Header) -> bool:
        """Whether this plan, but for its budget, is the one that made the run with `header`."""
        same_gamma = self._gamma == (header.gamma if header.notes.get("gamma_given") else None)
        ours = (self.env_name, self.factory.options, self.envs, self.settings)
        theirs = (header.env, header.env_options, header.notes.get("envs"), header.settings)
        return same_gamma and to_json(ours) == to_json(theirs)

    def gamma_for(self, source: Source) -> float:
        """The run's gamma, once the environment has had its say."""
        if self._gamma is None and self.resumed and self.resumed.notes.get("gamma_given"):
            return self.resumed.gamma
        return choose_gamma(self._gamma, declared=source.metadata.get("gamma"))

    def header_for(self, source: Source) -> Header:
        """What the run file should now say. A resumed run must be the same problem."""
        header = Header.new(
            source.observation_space,
            source.action_space,
            env=self.env_name,
            env_options=self.factory.options,
            gamma=self.gamma_for(source),
            algo=self.algo,
            settings=msgspec.to_builtins(self.settings),
            custom_encoder=self.encoder is not None,
            seed=self.seed,
            notes={
                "decisions": self.budget.decisions,
                "seconds": self.budget.seconds,
                "keep": str(self.keep),
                "envs": self.envs,
                "gamma_given": self._gamma is not None
                or bool(self.resumed and self.resumed.notes.get("gamma_given")),
            },
        )
        if before := self.resumed:
            if not math.isclose(log_of(header.gamma), log_of(before.gamma), rel_tol=1e-9):
                self._refuse_change("gamma", before.gamma, header.gamma)
            for i, name in enumerate(["observation_space", "action_space"]):
                if getattr(header, name) != getattr(before, name):
                    self._refuse_change(name, before.spaces[i], header.spaces[i])
        return header

    def _default_envs(self) -> int:
        """More copies make cheaper steps but fewer updates, which only a long run can afford."""
        copies = DEFAULT_ENVS if self.cluster is None else DEFAULT_ENVS_PER_WORKER
        if self.factory.is_native_vector:
            budget = self.budget
            is_long = (budget.decisions or math.inf) >= 1e6 and (budget.seconds or math.inf) >= 20
            copies = 256 if is_long and self.algo == "ppo" else 32
        return max(copies, self.workers)

    def _header_to_resume(self) -> Header:
        if not self.path.exists():
            raise InputError(
                f"there is no run to resume at {self.path}; drop --resume to start one"
            )
        header = RunReader(self.path).header()
        if header.algo != self.algo:
            self._refuse_change("algo", header.algo, self.algo)
        if header.custom_encoder != (self.encoder is not None):
            kinds = ["the default", "your own"]
            self._refuse_change(
                "encoder", kinds[header.custom_encoder], kinds[not header.custom_encoder]
            )
        return header

    def _settings(self, changes: dict[str, Any]) -> Settings:
        defaults = self.learner_type.defaults
        for name in changes.keys() - set(defaults.__struct_fields__):
            raise unknown_name(
                f"{self.algo} setting", name, [*defaults.__struct_fields__, *ARGUMENTS]
            )
        before = defaults.changed(self.resumed.settings) if self.resumed else defaults
        settings = before.changed(changes)
        if self.resumed and settings.hidden != before.hidden:
            self._refuse_change("hidden", before.hidden, settings.hidden)
        return settings

    def _refuse_change(self, name: str, before: object, now: object) -> None:
        raise InputError(f"cannot resume {self.path}: its {name} was {before}, and is now {now}")


ARGUMENTS = tuple(Plan.__init__.__kwdefaults__ or ())


def file_stem(env_name: str) -> str:
    stem = env_name.rpartition("/")[2].replace(".py:", "-")
    return re.sub(r"[^\w-]+", "-", stem).strip("-") or "run"


def _unused_path(env_name: str) -> Path:
    candidates = (Path("runs", f"{file_stem(env_name)}-{n}.db") for n in itertools.count(1))
    return next(path for path in candidates if not path.exists())
