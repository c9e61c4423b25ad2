"""A run file, as a user meets it in Python."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, Self, TypeAlias, Unpack, get_args

from sojourn.core.actor import Actor
from sojourn.core.errors import InputError, fraction, unknown_name, whole_number
from sojourn.core.objective import Objective
from sojourn.core.transitions import Transitions
from sojourn.policy.checkpoint import actor_weights, algo_in, read_checkpoint
from sojourn.policy.policy import Policy, policy_of_role
from sojourn.sources.factory import EnvFactory
from sojourn.sources.fixed_rules import FixedRule
from sojourn.sources.loading import is_registered
from sojourn.sources.options import env_options
from sojourn.spaces.structure import Space
from sojourn.store.reader import RunReader

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure

    from sojourn.learn.learner import Learner
    from sojourn.learn.runtime import UsersEncoder
    from sojourn.oar.dates import TimeUnit
    from sojourn.offline.logs.options import LogOptions
    from sojourn.offline.report import FitReport


CheckpointName: TypeAlias = Literal["chosen", "latest", "best"]


class UsersCode(NamedTuple):
    """What a run file cannot hold, and only the process that trained it still has."""

    factory: EnvFactory | None = None
    algo: type[Learner] | str | None = None
    encoder: UsersEncoder | str | None = None


class Run:
    """One run file. It may still be training: every call reads the file as it is then.

    Attributes:
        path: where the file is.
        env: the name of the environment.
        algo: the algorithm, or None if the run holds only imported data.
        objective: "discounted" or "average".
        gamma: the discount per unit of time; 1 for the average objective.
        observation_space: as the environment declared it.
        action_space: as the environment declared it.
        roles: the names of those that learned. Empty if the agents have no roles.
    """

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path).expanduser()
        self.reader = RunReader(self.path.absolute())
        self.code = UsersCode()
        self.checkpoint: CheckpointName = "chosen"  # where it stands in for a policy
        header = self.reader.header()
        self.env, self.algo, self.gamma = header.env, header.algo, header.gamma
        self.objective, self.roles = header.objective, header.roles
        self.observation_space: Space = header.spaces[0]
        self.action_space: Space = header.spaces[1]

    @property
    def settings(self) -> dict[str, Any]:
        """The algorithm's settings, defaults included."""
        return self.reader.header().settings

    @property
    def winner(self) -> str | None:
        """The algorithm that won the race of "auto". None for any other, and until it is over."""
        race = self.reader.header().race
        return race.winner.split()[0] if race else None

    @property
    def prices(self) -> dict[str, float]:
        """What one more unit of each limit would gain in the measure, as the verdict has it."""
        header = self.reader.header()
        return header.prices if header.verdict else {}

    @property
    def verdict(self) -> str | None:
        """How the chosen checkpoint did on fresh scenarios, against `against` or simple ones."""
        return self.reader.header().verdict

    def policy(
        self,
        checkpoint: CheckpointName = "chosen",
        *,
        encoder: UsersEncoder | str | None = None,
        algo: type[Learner] | str | None = None,
        role: str | None = None,
    ) -> Policy:
        """The trained policy: `run.policy()(obs, mask)` is the greedy action.

        A run file holds weights and no code. So a run that was trained with your own `encoder`, or
        your own learner as `algo`, needs it again here, unless this `Run` came from `train`.

        Args:
            checkpoint: "chosen" is the one that the verdict is about: the best in the evaluations
                of `against` or `evaluate_every`, and the last if there were none. "latest" is
                always the last. "best" goes by the training episodes if there were no evaluations.
                After `fit`, only "latest" gives a policy that was not shown to be better. The
                others then give the log's usual action.
            encoder: as for `train`.
            algo: as for `train`.
            role: whose policy, in a run of several roles.
        """
        if checkpoint not in get_args(CheckpointName) and checkpoint in self.roles:
            raise InputError(f"{checkpoint!r} is a role, so write policy(role={checkpoint!r})")
        whole = self.whole_policy(checkpoint, encoder, algo)
        return policy_of_role(whole, role, self.roles, self.path)

    def whole_policy(
        self,
        checkpoint: CheckpointName,
        encoder: UsersEncoder | str | None = None,
        algo: type[Learner] | str | None = None,
    ) -> Policy:
        """For all its roles at once."""
        from sojourn.learn.algorithms import online_algorithm, stored_learner
        from sojourn.learn.checkpoint import actor_with
        from sojourn.learn.learner import Problem
        from sojourn.learn.runtime import find_encoder

        if checkpoint not in (known := get_args(CheckpointName)):
            raise unknown_name("checkpoint", checkpoint, known)
        header = self.reader.header()
        name = header.chosen_checkpoint if checkpoint == "chosen" else checkpoint
        saved = self.reader.checkpoint(name) or self.reader.checkpoint("latest")
        if saved is None or header.algo is None:
            raise InputError(f"{self.path} holds no policy")
        built = find_encoder(self.code.encoder if encoder is None else encoder)
        if header.custom_encoder and built is None:
            raise InputError(
                f"{self.path} was trained with its own encoder, and a run file holds no code: "
                "pass it again with encoder= or --encoder"
            )
        kind = stored_learner(self.path, header.algo, algo or self.code.algo)
        arrays, settings = read_checkpoint(saved.tensors), header.settings
        if kind.is_portfolio:
            kind, settings = online_algorithm(algo_in(arrays)), {}
        problem = Problem(
            *header.spaces, Objective(header.gamma), encoder=built, memory=header.memory
        )
        actor = actor_with(actor_weights(arrays), kind, problem, kind.Settings().changed(settings))
        if header.fit and not header.fit.is_better and checkpoint != "latest":
            actor = self._usual(actor)
        return Policy(actor, *header.spaces, header.names)

    def _usual(self, fitted: Actor) -> Actor:
        from sojourn.policy.tree import TreePolicy

        if isinstance(fitted, TreePolicy):
            fitted.keep_to_the_usual()
            return fitted
        from sojourn.offline.usual import usual_actor

        return usual_actor(self.reader)

    def choosing(self, checkpoint: CheckpointName, encoder: str | None, algo: str | None) -> Self:
        """For commands, whose flags hold for several runs: each takes only the code it needs."""
        from sojourn.learn.algorithms import ALGORITHMS

        encoder = encoder if self.reader.header().custom_encoder else None
        self.code = UsersCode(None, None if self.algo in ALGORITHMS else algo, encoder)
        self.checkpoint = checkpoint
        return self

    def plot(
        self,
        out: str | os.PathLike[str] | None = None,
        *,
        x: str = "decisions",
        y: str = "score",
    ) -> Figure:
        """The learning curve, as a Matplotlib figure that a notebook shows by itself.

        Args:
            out: also save it here, as .png, .svg or .pdf.
            x: "decisions", "seconds" or "episodes".
            y: "score", "reward", "discounted_return", "reward_rate", a KPI or a recorded metric.
        """
        from sojourn.pictures import save_figure
        from sojourn.runs.curves import draw_curves

        figure = draw_curves([self.reader], x, y)
        if out is not None:
            save_figure(figure, Path(out).expanduser())
        return figure

    def episodes(self) -> pd.DataFrame:
        """One row for each finished episode, indexed by its number from 1."""
        from sojourn.runs.frames import episodes_of

        return episodes_of(self.reader)

    def metrics(self) -> pd.DataFrame:
        """Losses and other training figures, indexed by the number of decisions made by then."""
        from sojourn.runs.frames import metrics_of

        return metrics_of(self.reader)

    def transitions(self) -> Transitions:
        """Every recorded decision, episode by episode. Unfinished episodes end as truncated."""
        return self.reader.transitions()

    def iter_transitions(self, batch_size: int = 65_536) -> Iterator[Transitions]:
        """The rows of `transitions()`, `batch_size` at a time, for files beyond memory."""
        size = whole_number("batch_size", batch_size)
        return _in_batches_of(size, self.reader.batches(size))

    def to_oar(self) -> pd.DataFrame:
        """The recorded decisions as an OAR frame, which `from_oar` and `fit` take back."""
        from sojourn.offline.logs.frames import frame_of_log
        from sojourn.offline.logs.log import Log

        return frame_of_log(Log.of_run(self.reader.header(), self.transitions()))

    @staticmethod
    def from_oar(
        frame: pd.DataFrame,
        out: str | os.PathLike[str],
        *,
        gamma: float | None = None,
        time_unit: TimeUnit | None = None,
    ) -> Run:
        """A new run at `out` that holds the frame's decisions. See `fit` for the arguments."""
        from sojourn.offline.logs.source import LogSource, import_log

        gamma = None if gamma is None else fraction("gamma", gamma)
        import_log(LogSource(frame, time_unit=time_unit), Path(out).expanduser(), gamma)
        return Run(out)

    @staticmethod
    def from_table(
        table: pd.DataFrame | str | os.PathLike[str],
        out: str | os.PathLike[str],
        *,
        gamma: float | None = None,
        half_life: TimeUnit | None = None,
        time_unit: TimeUnit | None = None,
        **options: Unpack[LogOptions],
    ) -> Run:
        """A new run at `out` that holds a flat table's decisions. See `fit` for the arguments."""
        from sojourn.offline.logs.source import LogSource, import_log

        source, gamma = LogSource.of(table, time_unit, options).discounted(gamma, half_life)
        import_log(source, Path(out).expanduser(), gamma)
        return Run(out)

    def report(self) -> FitReport:
        """What `fit` expects of this run's policy, beside what the logged one earned."""
        from sojourn.offline.report import FitReport

        if (header := self.reader.header()).fit is None:
            raise InputError(f"{self.path} has no report: it was not made by fit")
        return FitReport.of(header)

    def recommend(self, table: pd.DataFrame, *, latest: bool = False) -> pd.DataFrame:
        """The policy's action for each row of a flat table or an OAR frame, with its labels.

        A fitted run adds the columns "expected gain" and "log support". A row that cannot be read
        gets no action, and "advice note" says why. Unless its verdict was "better", it advises the
        log's usual action; `latest` asks for the unproven policy instead.
        """
        from sojourn.offline.recommend import recommend_for_frame

        policy = self.whole_policy("latest" if latest else "chosen")
        return recommend_for_frame(self.reader.header(), policy, table, latest)

    def __fspath__(self) -> str:
        return str(self.reader.path)

    def __repr__(self) -> str:
        return f"<Run {str(self.path)!r}: {self.algo or 'data'} on {self.env!r}>"


def open_run(path: str | os.PathLike[str]) -> Run:
    """Open a run file for reading. This never changes it, and never runs code from it."""
    return Run(path)


def as_run(value: object) -> Run | None:
    """The run that `value` is, or is the path of. "file.py:rule" and env ids are neither."""
    if isinstance(value, Run):
        return value
    is_path = isinstance(value, str) and (value.endswith(".db") or Path(value).is_file())
    return Run(value) if is_path or isinstance(value, os.PathLike) else None  # type: ignore[arg-type]


def with_fixed_policies(options: Mapping[str, Any]) -> dict[str, Any]:
    """Env options in which a role that is held to a run has that run's policy."""
    fixed = dict(given) if isinstance(given := options.get("fixed"), dict) else {}
    for role, rule in fixed.items():
        if run := as_run(rule):
            policy = run.policy(run.checkpoint, role=role if run.roles else None)
            fixed[role] = FixedRule(str(run.path), policy)
    return {**options, "fixed": fixed or given}


def factory_of(run: Run, env: Any, given: Mapping[str, Any]) -> EnvFactory:
    """The run's environment as it was built for training, but for what is `given`.

    A name from a file is only ever looked up among the ids that are registered already.
    """
    given = with_fixed_policies(given)
    if env is None and run.code.factory:
        return run.code.factory.changed(**given)
    if env is None and not is_registered(run.env):
        raise InputError(
            f"{run.path} was made with {run.env}, which is not a registered id. "
            "Sojourn runs no code that a file names: name the environment with --env"
        )
    is_the_same = env is None or EnvFactory(env).name == run.env
    stored = run.reader.header().env_options if is_the_same else {}
    return EnvFactory(run.env if env is None else env, **env_options(given, stored))


def _in_batches_of(size: int, batches: Iterator[Transitions]) -> Iterator[Transitions]:
    rest = None
    for batch in batches:
        rest = Transitions.concatenate([rest, batch]) if rest else batch
        while len(rest) >= size:
            yield rest[:size]
            rest = rest[size:]
    if rest:
        yield rest
