"""Reaching a Dask cluster, and running Sojourn's functions on its workers."""

import logging
import multiprocessing
import pickle
import traceback
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from sojourn.core.errors import InputError, SojournError, needs_extra
from sojourn.core.process import tolerating_closed_output
from sojourn.core.version import VERSION
from sojourn.sources.workers import WorkerTraceback

with needs_extra("cluster"):
    import distributed

_CONNECT_SECONDS = 5
SCHEDULER_LOST = "the connection to the Dask scheduler is lost"

# What reading a future raises when its worker or its result is gone.
LOST = (distributed.KilledWorker, CancelledError, TimeoutError)


class UnfitWorker(SojournError):
    """A worker lacks Sojourn, or has another version."""


@contextmanager
def connect(cluster: Any, **tls: Path) -> Iterator[Any]:
    """A client for an address or "local:N". The caller's own client is used, and left open."""
    if isinstance(cluster, distributed.Client):
        yield cluster
        return
    if not isinstance(cluster, str):
        raise InputError(f'cluster must be an address, "local:N" or a Dask Client, not {cluster!r}')
    with ExitStack() as stack:
        target: Any = cluster
        if cluster.partition(":")[0] == "local":
            target = stack.enter_context(_local_cluster(cluster.partition(":")[2]))
        try:
            client = distributed.Client(
                target, timeout=_CONNECT_SECONDS, set_as_default=False, security=_security(tls)
            )
        except (OSError, ValueError, TypeError, RuntimeError) as error:
            reason = error.__cause__ or error
            raise SojournError(f"cannot reach a Dask scheduler at {cluster}: {reason}") from None
        yield stack.enter_context(client)


def _security(files: dict[str, Path]) -> Any:
    """None leaves it to Dask's own configuration."""
    names = {"tls_cert": "tls_client_cert", "tls_key": "tls_client_key"}
    given = {names.get(name, name): str(path) for name, path in files.items()}
    return distributed.Security(require_encryption=True, **given) if given else None


def _local_cluster(count: str) -> Any:
    if not count.isdecimal() or not int(count):
        raise InputError(
            f"a local cluster needs its number of workers, as in local:4, not {count!r}"
        )
    # With any host left unsaid, Dask listens on every interface or looks for a route outwards.
    return distributed.LocalCluster(
        n_workers=int(count),
        threads_per_worker=1,
        processes=True,
        host="127.0.0.1",
        dashboard_address="127.0.0.1:0",
        worker_dashboard_address="127.0.0.1:0",
        scheduler_kwargs={"dashboard": False},
        memory_limit=0,
        silence_logs=logging.CRITICAL,
    )


def ask_for_a_worker(client: Any) -> Any:
    """A task that no worker can run. While it waits, an adaptive cluster keeps one at least."""
    return client.submit(int, pure=False, resources={"sojourn-never": 1})


def submit(client: Any, function: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
    return submit_all(client, function, [arguments], **options)[0]


def submit_all(
    client: Any, function: Callable[..., Any], calls: Sequence[tuple[Any, ...]], **options: Any
) -> list[Any]:
    """Run one of Sojourn's functions on workers, once for each of `calls`, its arguments.

    `result_of` reads the futures. A call travels as bytes, so the scheduler needs no Sojourn, and
    the worker checks its own version before it looks inside. They go in one graph, since each
    graph keeps the scheduler busy for milliseconds.
    """
    if client.status != "running":
        raise SojournError(SCHEDULER_LOST)
    version = VERSION

    def call(payload: bytes) -> bytes | str:  # nested, so that it is sent by value
        try:
            found = __import__("sojourn").__version__
        except ImportError as error:
            return f"cannot import Sojourn ({error})"
        if found != version:
            return f"has Sojourn {found}"
        from sojourn.sources.cluster.dask import run_payload

        return run_payload(payload)

    payloads = [pickle.dumps((function, arguments)) for arguments in calls]
    return list(client.map(call, payloads, pure=False, **options))


@tolerating_closed_output()
def run_payload(payload: bytes) -> bytes:
    # Dask starts its workers as daemons, which may not have the children that some envs need.
    multiprocessing.current_process().daemon = False
    try:
        function, arguments = pickle.loads(payload)
        return pickle.dumps(function(*arguments))
    except SojournError as error:
        return pickle.dumps(error)
    except Exception:
        return pickle.dumps(WorkerTraceback(f"on a Dask worker:\n{traceback.format_exc()}"))


def result_of(future: Any, worker: str = "a worker", timeout: float | None = None) -> Any:
    try:
        reply = future.result(timeout)
    except LOST:
        raise
    except OSError:
        raise SojournError(SCHEDULER_LOST) from None
    if isinstance(reply, str):
        raise UnfitWorker(f"{worker} {reply}; install Sojourn {VERSION} on every worker")
    if isinstance(result := pickle.loads(reply), Exception):
        raise result
    return result
