"""torch as the whole process has it: whether it is there, its devices, threads and generator.

Until something has imported it, there is nothing to set or to keep.
"""

import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from importlib import import_module
from typing import Any, TypeAlias

from sojourn.core.errors import InputError, MissingExtraError
from sojourn.core.generators import LOCK
from sojourn.sources.loading import load_object

# A torch module, or a function that builds one for an observation space.
UsersEncoder: TypeAlias = Callable[..., Any]

_at_work: ContextVar[ExitStack | None] = ContextVar("at_work", default=None)


def require_torch(need: str) -> Any:
    try:
        return import_module("torch")
    except ModuleNotFoundError as error:
        if error.name != "torch":
            raise
        raise MissingExtraError(
            f'{need} needs PyTorch; in the Sojourn folder, run: pip install ".[torch]", or for '
            "the far smaller CPU build: "
            "pip install torch --index-url https://download.pytorch.org/whl/cpu"
        ) from None


def find_encoder(encoder: UsersEncoder | str | None) -> UsersEncoder | None:
    if encoder is not None:
        require_torch("your own encoder")  # before its file fails to import it
    return load_object(encoder) if isinstance(encoder, str) else encoder


def find_device(name: str) -> str:
    if name == "cpu":
        return name
    torch = require_torch(f"the device {name!r}")
    try:
        device = torch.device(name)
    except (RuntimeError, TypeError):
        raise InputError(f'device must be such as "cpu" or "cuda:0", not {name!r}') from None
    if device.type not in ("cpu", "cuda"):
        raise InputError(f'device must be "cpu" or "cuda": {name!r} lacks what training needs')
    if device.type == "cuda" and (device.index or 0) >= torch.cuda.device_count():
        found = torch.cuda.device_count()
        raise InputError(f"device {name!r} is not available: torch sees {found} CUDA devices")
    return "cpu" if device.type == "cpu" else str(device)


@contextmanager
def torch_at_work() -> Iterator[None]:
    """Let torch build graphs inside the block, and give the caller's number of threads back."""
    with ExitStack() as stack:
        stack.callback(_at_work.reset, _at_work.set(stack))
        if torch := sys.modules.get("torch"):
            stack.callback(torch.set_num_threads, torch.get_num_threads())
            stack.enter_context(torch.inference_mode(False))
            stack.enter_context(torch.enable_grad())
        yield


@contextmanager
def repeatable_on(device: str, seed: int) -> Iterator[None]:
    """A GPU has a generator of its own, and cuDNN's fastest kernels add in no fixed order."""
    with ExitStack() as stack:
        if device != "cpu":
            torch = sys.modules["torch"]
            stack.enter_context(torch.random.fork_rng([device]))
            with torch.cuda.device(device):
                torch.cuda.manual_seed(seed)
            for name, value in (("deterministic", True), ("benchmark", False)):
                cudnn = torch.backends.cudnn
                stack.callback(setattr, cudnn, name, getattr(cudnn, name))
                setattr(cudnn, name, value)
        yield


def use_one_torch_thread() -> None:
    """Until `torch_at_work` ends, or else for good."""
    if torch := sys.modules.get("torch"):
        if stack := _at_work.get():  # torch may have been imported since it began
            stack.callback(torch.set_num_threads, torch.get_num_threads())
        torch.set_num_threads(1)


@contextmanager
def seeded_torch(seed: int) -> Iterator[None]:
    """For building networks: in float32, from `seed` alone, and leaving no trace in torch."""
    with ExitStack() as stack:
        if torch := sys.modules.get("torch"):
            for context in (LOCK, torch.random.fork_rng(devices=[]), torch.inference_mode(False)):
                stack.enter_context(context)
            stack.callback(torch.set_default_dtype, torch.get_default_dtype())
            torch.set_default_dtype(torch.float32)
            torch.default_generator.manual_seed(seed)
        yield
