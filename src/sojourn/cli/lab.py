import shlex
import sys
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from sojourn.cli.options import ENV_FLAGS, Settings, flags, option, parse_pairs, with_flags
from sojourn.core.errors import InputError
from sojourn.core.text import printable

if TYPE_CHECKING:
    from sojourn.lab.client import Client

Keys = Annotated[
    Path | None,
    Option(metavar="DIR", envvar="SOJOURN_KEYS", help="A folder made by `sojourn keys`."),
]


@with_flags(flags("algo", "gamma", "half_life", "seed", "envs", "out", "resume") | ENV_FLAGS)
def lab(
    env: Annotated[
        str, Argument(metavar="[ENV]", help="A Gymnasium id, FILE.py:FACTORY or MODULE:FACTORY.")
    ] = "sojourn/Snake-v0",
    settings: Settings = None,
    **options: Any,
) -> None:
    """Train, watch and steer in one terminal."""
    arguments = options | parse_pairs(settings)
    _need_terminal("lab")

    from sojourn.lab.client import Client
    from sojourn.lab.host import host

    print(f"Starting {printable(env)} ...", file=sys.stderr)
    with host(env, arguments) as hosted:
        _show(Client(hosted.endpoint.address, hosted.endpoint.keys))
    for run in hosted.runs:
        print(f"Saved {printable(shlex.quote(str(run)))}")


def watch(
    target: Annotated[
        str, Argument(metavar="RUN|ADDRESS", help="A run file, or a router's tcp://HOST:PORT.")
    ],
    keys: Keys = None,
) -> None:
    """Watch and steer a live run, or browse one that has ended."""
    from sojourn.lab.client import Client
    from sojourn.lab.keys import read_client_keys

    is_address = "://" in target
    client = (
        Client(target, read_client_keys(keys)) if is_address else Client(Path(target).expanduser())
    )
    if _show(client) == "paused":
        print("Training is still paused. To go on, watch it again and press Space.")


def router(
    bind: Annotated[
        str, option("ADDRESS", "Where to listen. Default: tcp://127.0.0.1:5555.")
    ] = "tcp://127.0.0.1:5555",
    keys: Keys = None,
) -> None:
    """Run a router alone, for `train --router` and `watch` to join."""
    from sojourn.lab.keys import read_router_keys
    from sojourn.lab.router import Router
    from sojourn.training.signals import stop_on_signals

    router_keys = read_router_keys(keys) if keys else None
    with Router(bind, router_keys) as hub, stop_on_signals(hub.stop):
        who = f"the keys in {keys / 'allowed'}" if keys else "anyone on this machine"
        print(printable(f"Listening on {hub.address} for {who}. Ctrl-C ends it."), flush=True)
        hub.run()


def keys(
    role: Annotated[str, Argument(metavar="ROLE", help="router or client.")],
    folder: Annotated[Path, Argument(metavar="DIR", help="Where to write the keys.")],
) -> None:
    """Make the CURVE keys that a router beyond loopback needs."""
    from sojourn.lab.keys import create_keys

    public = create_keys(role, folder)
    where = "each client's folder" if role == "router" else "the router's allowed/ folder"
    print(printable(f"Wrote {public} and its secret. Copy {public.name} into {where}."))


def _show(client: "Client") -> str | None:
    """Run the screen, and return the state in which it left the run."""
    with closing(client):
        _need_terminal("watch")
        from sojourn.lab.ui.app import Lab

        app = Lab(client)
        app.run()
        state = client.state
    if app.return_code:
        raise SystemExit(app.return_code)
    return state


def _need_terminal(command: str) -> None:
    if not (sys.stdin.isatty() and sys.stdout.isatty()):
        raise InputError(
            f"sojourn {command} needs a terminal; in a script, use sojourn train and sojourn show"
        )
