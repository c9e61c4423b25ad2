"""The algorithms by name, and the torch state that they run under."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch

from sojourn.core.errors import InputError, unknown_name
from sojourn.learn.dqn import DQN
from sojourn.learn.learner import Learner
from sojourn.learn.nets.networks import PolicyNetwork
from sojourn.learn.ppo import PPO

LEARNERS: dict[str, type[Learner[Any, Any]]] = {"ppo": PPO, "dqn": DQN}

# A second thread costs more than it saves below about this many weights.
_WEIGHTS_WORTH_THREADS = 200_000


def learner_type(algo: str) -> type[Learner[Any, Any]]:
    if algo not in LEARNERS:
        raise unknown_name("algo", algo, LEARNERS)
    return LEARNERS[algo]


def find_device(name: str) -> torch.device:
    try:
        device = torch.device(name)
    except (RuntimeError, TypeError):
        raise InputError(f'device must be such as "cpu" or "cuda:0", not {name!r}') from None
    if device.type not in ("cpu", "cuda"):
        raise InputError(f'device must be "cpu" or "cuda": {name!r} lacks what training needs')
    if device.type == "cuda" and (device.index or 0) >= torch.cuda.device_count():
        found = torch.cuda.device_count()
        raise InputError(f"device {name!r} is not available: torch sees {found} CUDA devices")
    return device


@contextmanager
def seeded_torch(seed: int) -> Iterator[None]:
    """Seed torch and let it build graphs inside the block, and give the caller's state back."""
    threads = torch.get_num_threads()
    try:
        with torch.random.fork_rng(devices=[]), torch.enable_grad():
            torch.default_generator.manual_seed(seed)
            yield
    finally:
        torch.set_num_threads(threads)


def suit_threads_to(network: PolicyNetwork) -> None:
    if sum(weights.numel() for weights in network.parameters()) < _WEIGHTS_WORTH_THREADS:
        torch.set_num_threads(1)
