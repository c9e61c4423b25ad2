"""A run file, as a user meets it in Python."""

from __future__ import annotations

import os
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import gymnasium

from sojourn.core.errors import InputError, fraction, unknown_name, whole_number
from sojourn.core.transitions import Transitions
from sojourn.sources.factory import EnvFactory
from sojourn.sources.loading import load_object
from sojourn.spaces.structure import Space
from sojourn.store.reader import EPISODE_COLUMNS, RunReader

if TYPE_CHECKING:
    import pandas as pd

    from sojourn.learn.nets.networks import Encoder
    from sojourn.learn.policy import Policy
    from sojourn.logs.fit_report import FitReport
    from sojourn.oar.dates import TimeUnit


class Run:
    """One run file. It may still be training: every call reads the file as it is then.

    Attributes:
        path: where the file is.
        env: the name of the environment.
        algo: the algorithm, or None if the run holds only imported data.
        gamma: the discount per unit of time.
        observation_space, action_space: as the environment declared them.
    """

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path).expanduser()
        self._reader = RunReader(self.path.absolute())
        self._encoder: Encoder | None = None  # known only to the process that trained with it
        header = self._reader.header()
        self.env, self.algo, self.gamma = header.env, header.algo, header.gamma
        self.observation_space: Space = header.spaces[0]
        self.action_space: Space = header.spaces[1]

    @property
    def settings(self) -> dict[str, Any]:
        """The algorithm's settings, defaults included."""
        return self._reader.header().settings

    def policy(
        self,
        checkpoint: Literal["latest", "best"] = "latest",
        *,
        encoder: Encoder | str | None = None,
    ) -> Policy:
        """The trained policy: `run.policy()(obs, mask)` is the greedy action.

        "best" is the checkpoint at which recent training episodes scored highest. A run file holds
        weights and no code, so a run that was trained with an `encoder` needs it again here.
        """
        from sojourn.learn.policy import Policy, load_network

        if checkpoint not in ("latest", "best"):
            raise unknown_name("checkpoint", checkpoint, ["latest", "best"])
        header = self._reader.header()
        saved = self._reader.checkpoint(checkpoint) or self._reader.checkpoint("latest")
        if saved is None or header.algo is None:
            raise InputError(f"{self.path} holds no policy")
        built = load_object(encoder) if isinstance(encoder, str) else encoder
        built = self._encoder if built is None else built
        if header.custom_encoder and built is None:
            raise InputError(
                f"{self.path} was trained with its own encoder, and a run file holds no code: "
                "pass it again with encoder= or --encoder"
            )
        return Policy(
            load_network(saved.tensors, header.algo, header.settings, header.spaces, built)
        )

    def episodes(self) -> pd.DataFrame:
        """One row for each finished episode, indexed by its number from 1."""
        import pandas as pd

        frame = pd.DataFrame(self._reader.episodes(), columns=list(EPISODE_COLUMNS))
        frame = frame.astype(EPISODE_COLUMNS).set_index("id").rename_axis("episode")
        frame.insert(
            frame.columns.to_list().index("interrupted"), "truncated", ~frame["terminated"]
        )
        return frame

    def metrics(self) -> pd.DataFrame:
        """Losses and other training figures, indexed by the number of decisions made by then."""
        import pandas as pd

        frame = pd.DataFrame(
            self._reader.metrics(), columns=["decisions", "seconds", "name", "value"]
        )
        wide = frame.pivot_table("value", ["decisions", "seconds"], "name", aggfunc="last")
        return wide.reset_index("seconds").rename_axis(columns=None)

    def transitions(self) -> Transitions:
        """Every recorded decision, episode by episode. Unfinished episodes end as truncated."""
        batches = list(self._reader.batches(2**62)) or [self._reader.episode(0)]
        return batches[0] if len(batches) == 1 else Transitions.concatenate(batches)

    def iter_transitions(self, batch_size: int = 65_536) -> Iterator[Transitions]:
        """The rows of `transitions()`, `batch_size` at a time, for files beyond memory."""
        size = whole_number("batch_size", batch_size)
        return _in_batches_of(size, self._reader.batches(size))

    def to_oar(self) -> pd.DataFrame:
        """The recorded decisions as an OAR frame, which `from_oar` and `fit` take back."""
        from sojourn.logs.log import Log

        return Log.of_run(self._reader.header(), self.transitions()).to_frame()

    @staticmethod
    def from_oar(
        frame: pd.DataFrame,
        out: str | os.PathLike[str],
        *,
        gamma: float | None = None,
        time_unit: TimeUnit | None = None,
    ) -> Run:
        """A new run at `out` that holds the frame's decisions. See `fit` for the arguments."""
        from sojourn.logs.source import LogSource, import_log

        gamma = None if gamma is None else fraction("gamma", gamma)
        import_log(LogSource(frame, time_unit=time_unit), Path(out).expanduser(), gamma)
        return Run(out)

    def report(self) -> FitReport:
        """What `fit` expects of this run's policy, beside what the logged one earned."""
        from sojourn.logs.fit_report import FitReport

        if (stored := self._reader.header().notes.get("report")) is None:
            raise InputError(f"{self.path} has no report: it was not made by fit")
        return FitReport.from_data(stored)

    def recommend(self, table: pd.DataFrame) -> pd.DataFrame:
        """The policy's action for each row of a flat table or an OAR frame, with its labels."""
        from sojourn.logs.recommend import recommend_for_frame

        return recommend_for_frame(self, table)

    def __repr__(self) -> str:
        return f"<Run {str(self.path)!r}: {self.algo or 'data'} on {self.env!r}>"


def open_run(path: str | os.PathLike[str]) -> Run:
    """Open a run file for reading. This never changes it, and never runs code from it."""
    return Run(path)


def factory_of(
    run: Run, env: str | None, *, env_args: dict[str, Any], **options: Any
) -> EnvFactory:
    """The run's environment as it was built for training, but for what is given here.

    A name from a file is only ever looked up among the ids that are registered already.
    """
    if env is None and run.env not in gymnasium.registry:
        raise InputError(
            f"{run.path} was made with {run.env}, which is not a registered id. "
            "Sojourn runs no code that a file names: name the environment with --env"
        )
    stored = run._reader.header().env_options if env in (None, run.env) else {}
    options = {
        name: stored.get(name) if given is None else given for name, given in options.items()
    }
    return EnvFactory(env or run.env, (stored.get("env_args") or {}) | env_args, **options)


def _in_batches_of(size: int, batches: Iterator[Transitions]) -> Iterator[Transitions]:
    rest = None
    for batch in batches:
        rest = Transitions.concatenate([rest, batch]) if rest else batch
        while len(rest) >= size:
            yield rest[:size]
            rest = rest[size:]
    if rest:
        yield rest
