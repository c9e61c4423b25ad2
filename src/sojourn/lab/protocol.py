"""The messages between clients, router and server. docs/protocol.md describes each."""

import re
from typing import Annotated, Any, Literal, NamedTuple, TypeAlias

import msgspec
from msgspec import Meta, Raw, Struct

from sojourn.core.errors import InputError
from sojourn.envs.snake.board import Board, Track

VERSION = 1
HEARTBEAT_SECONDS = 5.0
SILENCE_SECONDS = 15.0
MAX_REQUEST_BYTES = 4096
MAX_FRAME_BYTES = 8_000_000
PAGE_ROWS = 5000
THINNED_ROWS = 2000
MAX_REPLAY_STEPS = 50_000
DEFAULT_MOVE_DELAY = 0.05

Sender: TypeAlias = Literal["SimClient", "SimServer"]
State: TypeAlias = Literal["running", "paused", "stopped"]
Command: TypeAlias = Literal["start", "pause", "resume", "stop", "reset"]
RowNumber: TypeAlias = Annotated[int, Meta(ge=0, le=2**62)]
MoveDelay: TypeAlias = Annotated[float, Meta(ge=0, le=10)]

# The server sends these as [client, data], and the router passes on the data to that client only.
REPLIES = frozenset(
    {"cur_highscore", "old_highscore_events", "avg_loss_data", "old_game_score_data"}
    | {"cur_sim_state", "history", "episode", "error"}
)
# These go to the clients whose heartbeat names a protocol, and other broadcasts go to the rest.
FEED = frozenset({"run_status", "news", "frames", "notice"})
# In place of a reply's client.
ALL_SNAKE_LAB_APPS = "*"


def is_snake_lab_app(client: str) -> bool:
    """Whether this is AI Snake Lab's own terminal client, by the identity that it gives itself."""
    return bool(re.fullmatch(f"{b'SimClient-'.hex()}(3[0-9]){{1,4}}", client))


class Message(Struct, omit_defaults=True):
    sender: Sender
    elem: Annotated[str, Meta(max_length=64)]
    data: Raw = Raw(b"null")  # left unparsed, so that the router's work is the same for any size
    client: str = ""  # who asked, as the router tells the server

    def read(self, kind: Any) -> Any:
        return _parse(self.data, kind, f"bad data for {self.elem}")


def encode(sender: Sender, elem: str, data: object, client: str = "") -> bytes:
    message = {"sender": sender, "elem": elem, "data": data}
    return msgspec.json.encode(message | {"client": client} if client else message)


def decode(frames: list[bytes]) -> Message:
    if len(frames) != 1:
        raise InputError(f"a message is one frame, not {len(frames)}")
    message: Message = _parse(frames[0], Message, "malformed message")
    return message


def _parse(text: bytes | Raw, kind: Any, complaint: str) -> Any:
    try:
        return msgspec.json.decode(text, type=kind)
    except (msgspec.MsgspecError, UnicodeError, RecursionError) as error:
        raise InputError(f"{complaint}: {str(error)[:200]}") from None


class Hello(Struct):
    """The data of a heartbeat, from a peer that knows more than Snake Lab's messages."""

    protocol: int


class Roster(Struct):
    """The router's answer to a `Hello`, and its word to all whenever someone comes or goes."""

    clients: int
    classic_clients: int  # those among them that speak only Snake Lab's protocol
    serving: bool


class Cursor(NamedTuple):
    """How many rows of each series lie behind."""

    scores: RowNumber = 0
    losses: RowNumber = 0
    records: RowNumber = 0


class Page(Struct):
    """All history from one cursor to another. Pages that meet end to end lose and repeat none."""

    run: str
    after: Cursor
    until: Cursor
    scores: list[tuple[RowNumber, float]]
    losses: list[tuple[RowNumber, float]]
    records: list[tuple[RowNumber, float, str]]


class Status(Struct, kw_only=True):
    run: str  # changes when a reset begins a new file
    name: str
    env: str
    algo: str | None
    state: State
    cursor: Cursor
    decisions: RowNumber
    seconds: Annotated[float, Meta(ge=0)]
    settings: dict[str, Any]
    move_delay: MoveDelay = DEFAULT_MOVE_DELAY
    rate: float = 0.0  # decisions a second, lately
    progress: Annotated[float, Meta(ge=0, le=1)] = 0.0
    epsilon: float | None = None
    algorithms: dict[str, list[str]] = {}  # those to choose from, each with its settings
    kpis: dict[str, float | None] = {}  # means over the last 100 episodes
    reward_rate: float | None = None  # lately, under the average objective
    plays: bool = False  # whether frames will come


class Changes(Struct, forbid_unknown_fields=True, omit_defaults=True):
    """Every setting that a message can reach. None of them names a file or code."""

    algo: Annotated[str, Meta(pattern=r"^[\w-]{1,64}$")] | None = None  # one of Sojourn's own
    learning_rate: float | None = None
    epsilon_start: float | None = None
    epsilon_decay: float | msgspec.UnsetType | None = msgspec.UNSET  # None is a value here
    epsilon_floor: float | None = None
    replay: Literal["uniform", "prioritized", "episode"] | None = None
    move_delay: MoveDelay | None = None


class Step(NamedTuple):
    action: str
    duration: Annotated[float, Meta(ge=0, le=1e300)]
    reward: float


class Frame(Struct, omit_defaults=True):
    """The live game: how it looks, and the decisions since the frame before."""

    game: int
    score: float
    steps: list[Step]
    seconds: float  # how long to show it
    board: Board | None = None
    text: str | None = None


class Episode(Struct, omit_defaults=True):
    run: str
    episode: int
    score: float
    decisions: int  # more than `steps` holds, if it was too long to send
    steps: list[Step]
    track: Track | None = None
