"""A trained policy as one ONNX file: raw observations and masks in, greedy actions out."""

import io
import json
import re
import warnings
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor, nn

from sojourn.core.errors import InputError, SojournError, needs_extra, warn
from sojourn.core.nested import Array, Nested, leaves, map_leaves
from sojourn.core.publish import publish
from sojourn.policy.network import PolicyNetwork
from sojourn.policy.policy import Policy
from sojourn.policy.recurrent import RecurrentActorCritic, as_input
from sojourn.policy.scoring import ScoringNetwork
from sojourn.spaces.actions import ActionCodec
from sojourn.spaces.candidates import Candidates
from sojourn.spaces.structure import Space, branches_of, parts_of

OPSET = 15  # Unity's inference engine documents 7 to 15
_OPSET_FOR_NEWER_OPERATORS = 17
# The operators that Unity's manual lists as unsupported, and three that it does not list at all.
_NOT_IN_UNITY = re.compile(
    "BitShift|Det|EyeLike|GRU|If|Loop|MaxUnpool|MeanVarianceNormalization|RNN|Scan|Unique"
    "|StringNormalizer|TfIdfVectorizer|.*(Integer|[Qq]uantize|QLinear|Loss|Optional|Sequence).*"
    "|LpPool|GlobalLpPool|LpNormalization|MaxRoiPool"
)
_TRIAL_ROWS, _TRIAL_SET = 32, 7
_LOWEST_SCORE = -1e38
_FORBIDDEN_SCORE = 2 * _LOWEST_SCORE


def export_onnx(policy: Policy, path: Path) -> None:
    """Write the policy to `path`, once onnxruntime has been seen to act as it does."""
    with needs_extra("onnx"):
        import onnx
        import onnxruntime
    if not isinstance(network := policy.actor, PolicyNetwork):
        raise InputError("only the policies of Sojourn's own algorithms can be exported to ONNX")
    if path.exists():
        raise InputError(f"{path} exists already; remove it, or give another --out")

    obs, mask = _trial_batch(network)
    inputs = dict(zip(_names("obs", network.observation_space), leaves(obs), strict=True))
    if mask is not None:
        inputs["mask"] = mask
    if isinstance(network, RecurrentActorCritic):
        seen = _trial_memory(network, obs)
        inputs |= {"memory": seen["memory"], "duration": seen["duration"][:, 0]}
        expected = network.greedy(seen, mask)
    else:
        expected = policy.batch(obs, mask)
    try:
        try:
            model = _trace(network, inputs, OPSET)
        except torch.onnx.OnnxExporterError:  # a user's encoder may need more
            model = _trace(network, inputs, _OPSET_FOR_NEWER_OPERATORS)
        actions = onnxruntime.InferenceSession(model).run(None, inputs)
    except Exception as error:  # the libraries share no base class, and an encoder may do anything
        reason = str(error).strip().partition("\n")[0]
        raise SojournError(f"this network cannot be exported to ONNX: {reason}") from error
    remembers_alike = not isinstance(network, RecurrentActorCritic) or np.allclose(
        actions.pop(), network.next_memory(seen, _nested(network.action_space, actions)), 1e-3, 1e-3
    )
    if not (remembers_alike and _agree(actions, expected, network.action_space)):
        raise SojournError(
            "the ONNX model acts otherwise than the policy, so it was not written; "
            "an encoder must not branch on its input's values or draw random numbers"
        )
    written = onnx.load_from_string(model)
    names = {"feature_names": policy.names.features, "action_names": policy.names.actions}
    onnx.helper.set_model_props(written, {k: json.dumps(v) for k, v in names.items() if v})
    with publish(path) as draft:
        draft.write_bytes(written.SerializeToString())
    needs = sorted({n.op_type for n in written.graph.node if _NOT_IN_UNITY.fullmatch(n.op_type)})
    needs += [f"opset {used.version}" for used in written.opset_import if used.version > OPSET]
    if needs:
        warn(f"Unity may not load {path}, because its encoder needs {', '.join(needs)}")


class _GreedyPolicy(nn.Module):
    """`PolicyNetwork.greedy` in torch, on flat lists of tensors."""

    def __init__(self, network: PolicyNetwork) -> None:
        super().__init__()
        self.network = network

    def forward(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        network, codec, given = self.network, self.network.codec, iter(inputs)
        seen = _nested(network.observation_space, given)
        if network.has_memory:
            seen = {"obs": seen, "memory": inputs[-2], "duration": inputs[-1][:, None]}
        outputs = network.forward(seen)
        if isinstance(network, ScoringNetwork):
            return (_masked(outputs, next(given)).argmax(dim=1),)
        width = int(codec.branches.sum())
        scores, controls = outputs[:, :width], outputs[:, width:]
        if width:
            scores = _masked(scores, next(given))
        actions, control, choice = [], slice(0), slice(0)
        for part in leaves(parts_of(network.action_space)):
            if isinstance(part, spaces.Box):
                control = _following(control, part.low.size)
                values = _scale(controls[:, control], codec, control, part)
            else:
                choice = _following(choice, int(branches_of(part).sum()))
                values = _choose(scores[:, choice], part)
            dtype = torch.from_numpy(np.zeros(0, part.dtype)).dtype
            actions.append(values.to(dtype).reshape(-1, *part.shape))
        if isinstance(network, RecurrentActorCritic):
            actions.append(_next_memory(network, seen, scores, controls))
        return tuple(actions)


def _nested(space: Space, values: Iterable[Any]) -> Nested:
    each = iter(values)
    return map_leaves(lambda _: next(each), parts_of(space))


def _next_memory(
    network: RecurrentActorCritic, seen: Nested, scores: Tensor, controls: Tensor
) -> Tensor:
    codec = network.codec
    parts = [torch.ones_like(seen["duration"])]
    for branch in scores.split(codec.branches.tolist(), dim=1) if len(codec.branches) else ():
        parts.append((branch.argmax(dim=1)[:, None] == torch.arange(branch.shape[1])).float())
    if codec.controls:
        low, high = ((bound - codec.centre) / codec.radius for bound in (codec.low, codec.high))
        is_whole = [
            part.dtype.kind != "f"
            for part in leaves(parts_of(network.action_space))
            if isinstance(part, spaces.Box)
            for _ in range(part.low.size)
        ]
        centre, radius, low, high = (
            torch.tensor(each).float() for each in (codec.centre, codec.radius, low, high)
        )
        taken = controls.maximum(low).minimum(high)
        rounded = ((centre + radius * taken).round() - centre) / radius
        parts.append(rounded.where(torch.tensor(is_whole), taken))
    return torch.cat([*parts, network.next_units(seen)], dim=1)


def _masked(scores: Tensor, mask: Tensor) -> Tensor:
    """An allowed choice must beat a forbidden one, even with a score of NaN or -inf."""
    return scores.where(scores > _LOWEST_SCORE, _LOWEST_SCORE).where(mask, _FORBIDDEN_SCORE)


def _following(columns: slice, count: int) -> slice:
    return slice(columns.stop, columns.stop + count)


def _scale(controls: Tensor, codec: ActionCodec, columns: slice, part: spaces.Box) -> Tensor:
    """Finite and within bounds, whatever the controls are. NaN counts as the centre."""
    low, high, is_float = codec.low[columns], codec.high[columns], part.dtype.kind == "f"
    if is_float:
        limits = np.finfo(part.dtype.name)
        low, high = np.maximum(low, limits.min), np.minimum(high, limits.max)
    else:  # as floats, the bounds of 64-bit integers may have been rounded outwards
        low, high = (
            np.where(abs(bound) < 2**53, bound, np.nextafter(bound, other))
            for bound, other in [(low, high), (high, low)]
        )
    # Wide enough to hold the bounds exactly.
    dtype = torch.float32 if np.can_cast(part.dtype, np.float32) else torch.float64
    centre, radius, lowest, highest = (
        torch.tensor(values, dtype=dtype)
        for values in (codec.centre[columns], codec.radius[columns], low, high)
    )
    values = centre + radius * controls.where(~controls.isnan(), 0).to(dtype)
    values = values.maximum(lowest).minimum(highest)
    return values if is_float else values.round()


def _choose(scores: Tensor, part: Space) -> Tensor:
    branches = scores.split(branches_of(part).tolist(), dim=1)
    choices = torch.stack([branch.argmax(dim=1) for branch in branches], dim=1)
    return choices + torch.tensor(np.ravel(getattr(part, "start", 0)), dtype=torch.int64)


def _trace(network: PolicyNetwork, inputs: dict[str, Array], opset: int) -> bytes:
    outputs = [*_names("action", network.action_space), *["next_memory"] * network.has_memory]
    axes = {name: {0: "batch"} for name in [*inputs, *outputs]}
    # Fewer rows than the trial has, so that a size fixed by mistake shows there.
    examples = {name: values[:2] for name, values in inputs.items()}
    for name in ("obs.candidates", "mask") if isinstance(network, ScoringNetwork) else ():
        axes[name][1], examples[name] = "candidates", examples[name][:, :3]
    buffer = io.BytesIO()
    with warnings.catch_warnings(action="ignore"):  # the trial decides what the tracer only fears
        torch.onnx.export(
            _GreedyPolicy(network).eval(),
            tuple(map(torch.from_numpy, examples.values())),
            buffer,  # type: ignore[arg-type]
            input_names=list(inputs),
            output_names=outputs,
            dynamic_axes=axes,
            opset_version=opset,
            dynamo=False,  # the newer exporter writes opset 18 and up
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
    if isinstance(space := network.observation_space, Candidates):
        shapes = {"candidates": (_TRIAL_SET, len(space.features)), "context": (len(space.context),)}
        sets = {key: rng.standard_normal((_TRIAL_ROWS, *shapes[key]), np.float32) for key in space}
        return sets, rng.permuted(np.tile(np.arange(_TRIAL_SET) > 1, (_TRIAL_ROWS, 1)), axis=1)
    obs = ActionCodec(network.observation_space).random(_TRIAL_ROWS, None, rng)
    if not len(codec.branches):
        return obs, None
    draws = rng.random((_TRIAL_ROWS, int(codec.branches.sum())))
    mask = draws > 0.3
    starts = codec.branches.cumsum() - codec.branches
    np.put_along_axis(mask, codec.best(draws, None) + starts, True, axis=1)
    return obs, mask


def _trial_memory(network: RecurrentActorCritic, obs: Nested) -> Nested:
    """As after one decision."""
    durations = np.random.default_rng(0).exponential(size=_TRIAL_ROWS)
    first = as_input(obs, network.blank_memory(_TRIAL_ROWS), durations)
    return as_input(obs, network.next_memory(first, network.greedy(first, None)), durations)


def _agree(exported: list[Array], expected: Nested, space: Space) -> bool:
    """Whether they match in every row but one at most, where rounding may have broken a tie."""
    same = np.ones(_TRIAL_ROWS, bool)
    for ours, theirs, part in zip(exported, leaves(expected), leaves(parts_of(space)), strict=True):
        if ours.shape != theirs.shape:
            return False
        slack = 1e-3 * abs(theirs.astype(float)).max() if isinstance(part, spaces.Box) else 0
        same &= np.isclose(ours, theirs, rtol=0, atol=slack).reshape(_TRIAL_ROWS, -1).all(axis=1)
    return bool(same.sum() >= _TRIAL_ROWS - 1)
