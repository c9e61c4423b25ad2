"""What a run file says about its run: the rows of the `run` table."""

import platform
import sqlite3
import sys
from datetime import UTC, datetime
from functools import cached_property
from importlib import metadata
from typing import Annotated, Any, Literal

import msgspec

from sojourn.spaces.description import build_space, describe_space
from sojourn.spaces.names import Names
from sojourn.spaces.structure import Space


class StoredOptions(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    """The training options that stay as they were when a resumed run leaves them out."""

    gamma: float | None = None  # only if the user gave one
    decisions: int | None = None
    seconds: float | None = None
    envs: int | None = None
    keep: str | None = None
    evaluate_every: int | None = None
    stop_at: float | None = None
    objective: str | None = None
    measure: str | None = None
    is_open: bool = False  # whether no budget was given, so that the decisions may be doubled
    at_most: dict[str, float] | None = None
    at_least: dict[str, float] | None = None
    warmup: float | None = None

    @property
    def goals(self) -> dict[str, Any]:
        """What policies are judged by. A verdict holds only while these stay."""
        return {name: getattr(self, name) for name in ("measure", "at_most", "at_least", "warmup")}


class RaceResult(msgspec.Struct, kw_only=True):
    """How "auto" chose its algorithm."""

    winner: str
    measure: str
    figures: dict[str, float | None]  # in the deciding race; None for those that were out by then
    decisions: int  # when it was decided
    seconds: float


class ClosingCheck(msgspec.Struct, kw_only=True):
    """The chosen checkpoint on whole scenarios, where training's own were others' or cut short."""

    decisions: int  # of the run by then
    scenarios: int
    score: float | None
    discounted_return: float | None
    reward_rate: float | None
    kpis: dict[str, float | None]


class Derivation(msgspec.Struct, kw_only=True):
    """How observations were derived from a table's own columns, for `recommend` to do likewise."""

    episode: list[str]
    date: list[str]
    choices: list[str] = []  # the events that are decisions, if not all are
    carry_forward: bool = False
    history_unit: str | float | None = None  # of the time so far, if that is observed
    stand_ins: dict[str, float] = {}  # for missing numbers
    reading: dict[str, str | bool] = {}  # the options for dates


class Origin(msgspec.Struct, kw_only=True):
    """What a run keeps of the table that it came from."""

    obs: dict[str, list[Any] | None]
    action: dict[str, list[Any] | None]
    reward: str = "reward"
    episodes: dict[str, list[Any]] = {}  # their names, for each level
    time_unit: str | None = None  # if the dates were times
    open_ends: bool = False  # truncated episodes lack their final observation
    derivation: Derivation | None = None
    first_date: str | float | None = None  # from which the next two count, in units of time
    starts: list[float] = []  # of the episodes
    exported: float | None = None  # if truncated episodes were still open then
    confounders: list[str] = []  # columns that were left out, and predict action and outcome


class FitRecord(msgspec.Struct):
    report: dict[str, Any]
    ranges: list[tuple[float, float]]  # of each observed column in the log

    @property
    def is_better(self) -> bool:
        return bool(self.report.get("verdict") == "better")


class Header(msgspec.Struct, kw_only=True, dict=True):
    """Plain data only. Nothing in it is ever imported or run."""

    env: str
    gamma: Annotated[float, msgspec.Meta(ge=0, le=1)]
    observation_space: dict[str, Any]
    action_space: dict[str, Any]
    algo: str | None = None  # None when the run holds data and no policy
    settings: dict[str, Any] = {}
    env_options: dict[str, Any] = {}
    custom_encoder: bool = False
    memory: bool = False
    roles: list[str] = []  # those that learn; with several, the spaces are their joint ones
    objective: Literal["discounted", "average"] = "discounted"  # the latter with a gamma of 1
    is_paid: bool = True  # False for a Model with no rewards, whose score is then its measure
    names: Names = Names()
    masked: bool = False  # whether a mask has ever forbidden an action
    seed: int | None = None
    created: str = ""
    versions: dict[str, str] = {}
    seconds: float = 0.0  # of training, over all sittings
    options: StoredOptions = StoredOptions()
    init: str | None = None  # what the policy began as
    holds_a_start: bool = False  # whether the best checkpoint is still a faithful copy of that
    awaiting_init: list[str] = []  # the learners that have yet to begin as that
    against: list[str] = []  # the policies that the verdict is against
    is_evaluated: bool = False  # whether evaluations chose the best checkpoint
    closing: ClosingCheck | None = None
    verdict: str | None = None
    is_ahead: bool | None = None  # of all its opponents, by that verdict
    prices: dict[str, float] = {}  # of the limits, as that verdict states them
    race: RaceResult | None = None
    standing: list[str] = []  # the contenders that are still in it
    contender: str | None = None  # the one whose checkpoint is the latest
    is_finished: bool = False  # whether all of the budget that could be used has been
    stop_reason: str | None = None  # of a training with no budget
    origin: Origin | None = None  # if the decisions came from a table
    fit: FitRecord | None = None  # if the policy was fitted to them

    def __post_init__(self) -> None:
        if not isinstance(self.env_options.get("env_args") or {}, dict):
            raise TypeError("env_args is not an object")
        if self.algo in ("search", "auto") and "measure" in self.settings:  # before version 0.2
            self.options = msgspec.structs.replace(
                self.options, measure=self.settings.pop("measure")
            )

    @classmethod
    def new(cls, observation_space: Space, action_space: Space, **fields: Any) -> "Header":
        libraries = ("sojourn", "gymnasium", "numba", "numpy", *{"torch"} & sys.modules.keys())
        return cls(
            observation_space=describe_space(observation_space),
            action_space=describe_space(action_space),
            created=datetime.now(UTC).isoformat(timespec="seconds"),
            versions={name: metadata.version(name) for name in libraries}
            | {"python": platform.python_version(), "sqlite": sqlite3.sqlite_version},
            **fields,
        )

    @property
    def chosen_checkpoint(self) -> Literal["latest", "best"]:
        """The run's policy. Before version 0.2, only `against` tells of evaluations."""
        return "best" if self.is_evaluated or self.against else "latest"

    @cached_property
    def spaces(self) -> tuple[Space, Space]:
        """The observation space and the action space."""
        return build_space(self.observation_space), build_space(self.action_space)


def read_header(connection: sqlite3.Connection) -> Header:
    rows = connection.execute("SELECT key, value FROM run")
    return msgspec.convert({key: msgspec.json.decode(value) for key, value in rows}, Header)


def write_header(connection: sqlite3.Connection, **fields: Any) -> None:
    rows = [(key, to_json(value)) for key, value in fields.items()]
    connection.executemany("INSERT OR REPLACE INTO run VALUES (?, ?)", rows)


def to_json(value: object) -> str:
    return msgspec.json.encode(value).decode()
