"""An encoder as an ONNX model of its own, by torch's exporter."""

import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn

from sojourn.core.nested import Nested, leaves, map_leaves
from sojourn.learn.torch.encoders import TorchEncoder
from sojourn.policy.network import Encoder

_OLDEST_OPSET = 18  # that the exporter writes


def exported(encoder: Encoder, scaled: Nested) -> Any:
    """It has an input for each leaf of `scaled`."""
    assert isinstance(encoder, TorchEncoder)
    examples = tuple(map(torch.from_numpy, leaves(scaled)))
    with _quiet():
        program = torch.onnx.export(
            _OnLeaves(encoder.module, scaled).eval(),
            examples,
            dynamic_shapes=(tuple({0: torch.export.Dim.AUTO} for _ in examples),),
            opset_version=_OLDEST_OPSET,
            verbose=False,
        )
    assert program
    return program.model_proto


class _OnLeaves(nn.Module):
    def __init__(self, module: nn.Module, nesting: Nested) -> None:
        super().__init__()
        self.module, self._nesting = module, nesting

    def forward(self, *parts: Tensor) -> Tensor:
        pending = iter(parts)
        features: Tensor = self.module(map_leaves(lambda _: next(pending), self._nesting))
        return features


@contextmanager
def _quiet() -> Iterator[None]:
    """A trial of the model decides what the exporter only fears."""
    before = logging.root.manager.disable
    logging.disable()
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(before)
