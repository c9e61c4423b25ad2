"""A trained policy as one ONNX file: raw observations and masks in, greedy actions out."""

import io
import warnings
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor, nn

from sojourn.core.errors import InputError, SojournError, needs_extra
from sojourn.core.nested import Array, Nested, leaves, map_leaves
from sojourn.learn.nets.networks import PolicyNetwork
from sojourn.learn.policy import Policy
from sojourn.spaces.actions import ActionCodec
from sojourn.spaces.structure import Space, parts_of

OPSET = 17
_TRIAL_ROWS = 32


def export_onnx(policy: Policy, path: Path) -> None:
    """Write the policy to `path`, once onnxruntime has been seen to act as it does."""
    with needs_extra("onnx"):
        import onnx  # noqa: F401 (torch's exporter needs it)
        import onnxruntime
    if not isinstance(network := policy.actor, PolicyNetwork):
        raise InputError("only the policies of Sojourn's own algorithms can be exported to ONNX")
    if path.exists():
        raise InputError(f"{path} exists already; remove it, or give another --out")

    obs, mask = _trial_batch(network)
    inputs = dict(zip(_names("obs", network.observation_space), leaves(obs), strict=True))
    if mask is not None:
        inputs["mask"] = mask
    try:
        model = _trace(network, inputs)
        actions = onnxruntime.InferenceSession(model).run(None, inputs)
    except Exception as error:  # the libraries share no base class, and an encoder may do anything
        reason = str(error).strip().partition("\n")[0]
        raise SojournError(f"this network cannot be exported to ONNX: {reason}") from error
    if not _agree(actions, list(leaves(network.greedy(obs, mask)))):
        raise SojournError(
            "the ONNX model acts otherwise than the policy, so it was not written; "
            "an encoder must not branch on its input's values or draw random numbers"
        )
    try:
        with path.open("xb") as file:
            file.write(model)
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}") from None


class _GreedyPolicy(nn.Module):
    """`PolicyNetwork.greedy` in torch, on flat lists of tensors."""

    def __init__(self, network: PolicyNetwork) -> None:
        super().__init__()
        self.network = network

    def forward(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        network, codec, given = self.network, self.network.codec, iter(inputs)
        outputs = network.forward(
            map_leaves(lambda _: next(given), parts_of(network.observation_space))
        )
        width = int(codec.branches.sum())
        scores, controls = outputs[:, :width], outputs[:, width:]
        if width:
            scores = scores.where(next(given), -torch.inf)
        actions = []
        for part in leaves(parts_of(network.action_space)):
            own = ActionCodec(part)
            if isinstance(part, spaces.Box):
                values, controls = (
                    _scale(controls[:, : own.controls], own),
                    controls[:, own.controls :],
                )
                values = values if part.dtype.kind == "f" else values.round()
            else:
                used = int(own.branches.sum())
                values, scores = _choose(scores[:, :used], own, part), scores[:, used:]
            dtype = torch.from_numpy(np.zeros(0, part.dtype)).dtype
            actions.append(values.to(dtype).reshape(-1, *part.shape))
        return tuple(actions)


def _scale(controls: Tensor, codec: ActionCodec) -> Tensor:
    centre, radius, low, high = (
        torch.tensor(values, dtype=torch.float32)
        for values in (codec.centre, codec.radius, codec.low, codec.high)
    )
    return (centre + radius * controls).maximum(low).minimum(high)


def _choose(scores: Tensor, codec: ActionCodec, part: Space) -> Tensor:
    branches = scores.split(codec.branches.tolist(), dim=1)
    choices = torch.stack([branch.argmax(dim=1) for branch in branches], dim=1)
    return choices + torch.tensor(np.ravel(getattr(part, "start", 0)), dtype=torch.int64)


def _trace(network: PolicyNetwork, inputs: dict[str, Array]) -> bytes:
    outputs = list(_names("action", network.action_space))
    buffer = io.BytesIO()
    with warnings.catch_warnings(action="ignore"):  # the trial decides what the tracer only fears
        torch.onnx.export(
            _GreedyPolicy(network).eval(),
            # Fewer rows than the trial has, so that a batch size fixed by mistake shows there.
            tuple(torch.from_numpy(values[:2]) for values in inputs.values()),
            buffer,  # type: ignore[arg-type]
            input_names=list(inputs),
            output_names=outputs,
            dynamic_axes={name: {0: "batch"} for name in [*inputs, *outputs]},
            opset_version=OPSET,
            dynamo=False,
        )
    return buffer.getvalue()


def _names(name: str, space: Space) -> Iterator[str]:
    """One for each simple space within `space`: obs, or obs.position, or obs.0."""
    if isinstance(space, spaces.Dict | spaces.Tuple):
        parts = space.items() if isinstance(space, spaces.Dict) else enumerate(space)
        for key, part in parts:
            yield from _names(f"{name}.{key}", part)
    else:
        yield name


def _trial_batch(network: PolicyNetwork) -> tuple[Nested, Array | None]:
    rng, codec = np.random.default_rng(0), network.codec
    obs = ActionCodec(network.observation_space).random(_TRIAL_ROWS, None, rng)
    if not len(codec.branches):
        return obs, None
    draws = rng.random((_TRIAL_ROWS, int(codec.branches.sum())))
    mask = draws > 0.3
    starts = codec.branches.cumsum() - codec.branches
    np.put_along_axis(mask, codec.best(draws, None) + starts, True, axis=1)
    return obs, mask


def _agree(exported: list[Array], expected: list[Array]) -> bool:
    """Whether they match in every row but one at most, where rounding may have broken a tie."""
    same = np.ones(_TRIAL_ROWS, bool)
    for ours, theirs in zip(exported, expected, strict=True):
        if ours.shape != theirs.shape:
            return False
        slack = 1e-3 * abs(theirs).max() if theirs.dtype.kind == "f" else 0
        same &= np.isclose(ours, theirs, rtol=0, atol=slack).reshape(_TRIAL_ROWS, -1).all(axis=1)
    return bool(same.sum() >= _TRIAL_ROWS - 1)
