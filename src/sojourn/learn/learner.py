"""What the training loop asks of an algorithm, and the state that all of them keep."""

import json
import math
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import Annotated, Any, ClassVar, Generic, Self, TypeAlias, TypeVar

import msgspec
import numpy as np
import safetensors.torch
import torch
from msgspec import Meta
from torch import nn

from sojourn.core.errors import InputError, unknown_name
from sojourn.core.nested import Array, Nested
from sojourn.core.transitions import Transitions
from sojourn.learn.nets.networks import PolicyNetwork
from sojourn.learn.nets.optimizer import FlatAdam

Count: TypeAlias = Annotated[int, Meta(ge=1)]
Positive: TypeAlias = Annotated[float, Meta(gt=0, le=1e9)]
Weight: TypeAlias = Annotated[float, Meta(ge=0, le=1e9)]
Fraction: TypeAlias = Annotated[float, Meta(ge=0, le=1)]


class Settings(msgspec.Struct, frozen=True, kw_only=True):
    """The settings that every algorithm has. docs/settings.md describes each."""

    hidden: tuple[Count, ...] = (64, 64)
    learning_rate: Positive = 1e-3
    anneal: bool = True
    max_gradient_norm: Positive = 1.0

    def changed(self, changes: dict[str, Any]) -> Self:
        """A copy with `changes`, each checked against its type and range."""
        types = {field.name: field.type for field in msgspec.structs.fields(self)}
        checked = {}
        for name, value in changes.items():
            if name not in types:
                raise unknown_name("setting", name, types)
            plain = value.tolist() if isinstance(value, np.generic | np.ndarray) else value
            try:
                checked[name] = msgspec.convert(plain, types[name], strict=False)
            except msgspec.ValidationError as error:
                raise InputError(f"setting {name} cannot be {value!r}: {error}") from None
        return msgspec.structs.replace(self, **checked)


S = TypeVar("S", bound=Settings)
N = TypeVar("N", bound=PolicyNetwork)


class Learner(ABC, Generic[S, N]):
    """Acts, and learns from what came of it."""

    defaults: ClassVar[Settings]
    fixed_settings: ClassVar[tuple[str, ...]] = ("hidden", "max_gradient_norm")
    network_type: ClassVar[Any]  # called with the two spaces, `hidden` and the encoder

    def __init__(self, network: N, settings: S, gamma: float, copies: int, seed: int) -> None:
        self.network, self.settings = network, settings
        self.optimizer = FlatAdam(network, settings.max_gradient_norm)
        self.rng = np.random.default_rng(seed)
        self.clock = Clock(gamma)
        self.copies = copies
        self._modules = nn.ModuleDict({"network": network, "optimizer": self.optimizer})
        self._metrics: dict[str, list[float]] = defaultdict(list)

    @property
    def epsilon(self) -> float:
        """The chance of a random action, beyond what the network itself explores."""
        return 0.0

    @property
    @abstractmethod
    def rollout_size(self) -> int:
        """How many decisions may be collected before the policy should be brought up to date."""

    def act(self, obs: Nested, mask: Array | None) -> tuple[Nested, Array | None]:
        return self.network.explore(obs, mask, self.rng, self.epsilon)

    @abstractmethod
    def learn(self, batch: Transitions, progress: float) -> list[float]:
        """Take in `batch`, and return the loss of each update that it set off.

        `progress` is the share of the training budget that is spent.
        """

    def reconfigure(self, changes: dict[str, Any]) -> None:
        """Change settings in mid-run, or none of them if one is refused."""
        settings = self.settings.changed(changes)
        for name in self.fixed_settings:
            if getattr(settings, name) != getattr(self.settings, name):
                raise InputError(f"setting {name} cannot change while training runs")
        self.settings = settings

    def recall(self, newest: Callable[[int], Iterable[Transitions]]) -> None:
        """On resuming, take back what is useful of the past: `newest(n)` gives n decisions."""

    def learning_rate(self, progress: float) -> float:
        return self.settings.learning_rate * self.annealing(progress)

    def annealing(self, progress: float) -> float:
        return max(1 - progress, 0.02) if self.settings.anneal else 1.0

    def note(self, **metrics: float) -> None:
        for name, value in metrics.items():
            self._metrics[name].append(value)

    def take_metrics(self) -> dict[str, float]:
        """The mean of each figure noted since the last call."""
        noted, self._metrics = self._metrics, defaultdict(list)
        return {name: sum(values) / len(values) for name, values in noted.items()}

    def save(self) -> bytes:
        """Weights, scaling, optimiser, counters and random state, as safetensors."""
        # Copies, because safetensors refuses tensors that are views of one flat vector.
        tensors = {k: v.to("cpu", copy=True) for k, v in self._modules.state_dict().items()}
        rng = json.dumps(self.rng.bit_generator.state).encode()
        tensors["random.numpy"] = torch.tensor(list(rng), dtype=torch.uint8)
        tensors["random.torch"] = torch.get_rng_state()
        counters = [self.clock.decisions, self.clock.elapsed]
        tensors["clock"] = torch.tensor(counters, dtype=torch.float64)
        return safetensors.torch.save({k: v.contiguous() for k, v in tensors.items()})

    def load(self, checkpoint: bytes) -> None:
        tensors = read_checkpoint(checkpoint)
        self.rng.bit_generator.state = json.loads(bytes(tensors.pop("random.numpy").tolist()))
        torch.set_rng_state(tensors.pop("random.torch"))
        decisions, self.clock.elapsed = tensors.pop("clock").tolist()
        self.clock.decisions = int(decisions)
        load_tensors(self._modules, tensors)


class BatchAccumulator:
    """Saves up small batches."""

    def __init__(self) -> None:
        self._batches: list[Transitions] = []
        self._rows = 0

    def gather(self, batch: Transitions, least: float) -> Transitions | None:
        """All that has come in, once that is `least` decisions or more."""
        self._batches.append(batch)
        self._rows += len(batch)
        if self._rows < least:
            return None
        batches, self._batches, self._rows = self._batches, [], 0
        return batch if len(batches) == 1 else Transitions.concatenate(batches)


class Clock:
    """The time scale of a problem, so that no default need assume that a duration is near 1."""

    def __init__(self, gamma: float) -> None:
        self._gamma = gamma
        self.decisions, self.elapsed = 0, 0.0

    def observe(self, durations: Array) -> None:
        self.decisions += len(durations)
        self.elapsed += float(durations.sum())

    @property
    def mean_duration(self) -> float:
        return self.elapsed / self.decisions if self.elapsed else 1.0

    def per_mean_duration(self, factor: float) -> float:
        """A factor stated per unit of time, for a clock that counts in average actions."""
        return math.pow(factor, self.mean_duration)

    @property
    def gamma(self) -> float:
        """Gamma per average action. A hair under 1 at most, so that time always has a price."""
        return min(self.per_mean_duration(self._gamma), 1 - 1e-7)


def read_checkpoint(checkpoint: bytes) -> dict[str, torch.Tensor]:
    try:
        return safetensors.torch.load(checkpoint)
    except safetensors.SafetensorError as error:
        raise InputError(f"the saved weights are damaged: {error}") from None


def load_tensors(module: nn.Module, tensors: dict[str, torch.Tensor]) -> None:
    try:
        module.load_state_dict(tensors)
    except RuntimeError as error:
        detail = str(error).splitlines()[1].strip()
        raise InputError(
            f"the saved weights do not fit this network or encoder: {detail}"
        ) from None
