"""The state of torch that networks run under: the device, the threads and the random numbers."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import nn

from sojourn.core.errors import InputError
from sojourn.core.generators import LOCK

# A second thread costs more than it saves below about this many weights.
_WEIGHTS_WORTH_THREADS = 200_000


def find_device(name: str) -> str:
    try:
        device = torch.device(name)
    except (RuntimeError, TypeError):
        raise InputError(f'device must be such as "cpu" or "cuda:0", not {name!r}') from None
    if device.type not in ("cpu", "cuda"):
        raise InputError(f'device must be "cpu" or "cuda": {name!r} lacks what training needs')
    if device.type == "cuda" and (device.index or 0) >= torch.cuda.device_count():
        found = torch.cuda.device_count()
        raise InputError(f"device {name!r} is not available: torch sees {found} CUDA devices")
    return str(device)


@contextmanager
def torch_at_work() -> Iterator[None]:
    """Let torch build graphs inside the block, and give the caller's number of threads back."""
    threads = torch.get_num_threads()
    try:
        with torch.inference_mode(False), torch.enable_grad():
            yield
    finally:
        torch.set_num_threads(threads)


@contextmanager
def seeded_torch(seed: int) -> Iterator[None]:
    """For building networks: in float32, from `seed` alone, and leaving no trace in torch."""
    with LOCK, torch.random.fork_rng(devices=[]), torch.inference_mode(False):
        dtype = torch.get_default_dtype()
        torch.set_default_dtype(torch.float32)
        torch.default_generator.manual_seed(seed)
        try:
            yield
        finally:
            torch.set_default_dtype(dtype)


def is_small(network: nn.Module) -> bool:
    """Whether it is quickest on one thread."""
    return sum(weights.numel() for weights in network.parameters()) < _WEIGHTS_WORTH_THREADS
