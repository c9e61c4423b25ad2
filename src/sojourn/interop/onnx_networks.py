"""A network's greedy actions, worked out on ONNX symbols."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from gymnasium import spaces

from sojourn.core.jit import without_compiling
from sojourn.core.nested import Nested, leaves, map_leaves
from sojourn.interop.onnx_symbols import Symbol
from sojourn.policy.joint import JointNetwork
from sojourn.policy.network import PolicyNetwork
from sojourn.policy.recurrent import UNITS, RecurrentActorCritic
from sojourn.policy.scaling import OneHot, Standardize, standardized
from sojourn.policy.scoring import ScoringNetwork
from sojourn.policy.sets_of_rows import relative
from sojourn.policy.tree import Labels, Tree, TreePolicy
from sojourn.spaces.actions import ActionCodec, ranking
from sojourn.spaces.structure import Space, choices_of, parts_of


@without_compiling
def greedy_actions(
    network: PolicyNetwork, obs: Nested, mask: Any = None, memory: Any = None, duration: Any = None
) -> list[Symbol]:
    """One for each part of the action, and then the next memory if the network has one."""
    if isinstance(network, ScoringNetwork):
        scores = network.head(_features(network, _row_inputs(obs)))[:, -1]
        return [ranking(scores.reshape_like(mask), mask).argmax(axis=1)]
    if isinstance(network, TreePolicy):
        outputs = _tree_outputs(network.tree, network.labels, obs)
    elif isinstance(network, RecurrentActorCritic):
        last_duration = _scaled(network.duration_scaling, duration.reshape(-1, 1)) * memory[:, :1]
        inputs = _side_by_side([_features(network, obs), last_duration, memory[:, :-UNITS]])
        outputs = network.from_features(_side_by_side([inputs, memory[:, -UNITS:]]))
    else:
        outputs = network.from_features(_features(network, obs))

    codec, width = network.codec, int(network.codec.branches.sum())
    if isinstance(network, JointNetwork):
        best = ranking(outputs, network.joint_mask(mask)).argmax(axis=1, keepdims=True)
        choices = [best.rows_of(column.copy()) for column in network.combinations.T]
    else:
        ranks = ranking(outputs[:, :width], mask) if width else outputs
        choices = [ranks[:, own].argmax(axis=1, keepdims=True) for own in _slices(codec.branches)]
    controls = outputs[:, width:] if codec.controls else None
    actions = _decoded(network.action_space, codec, choices, controls)
    if not isinstance(network, RecurrentActorCritic):
        return actions
    taken = _encoded(network.action_space, codec, choices, actions)
    units = network.next_units(inputs, memory)
    return [*actions, _side_by_side([np.ones_like(last_duration), *taken, units])]


def _features(network: PolicyNetwork, obs: Nested) -> Any:
    scaled = map_leaves(_scaled, network.scaling.nested, obs)
    if not network.encoder:
        return _side_by_side(scaled)
    from sojourn.learn.torch.export import exported

    parts = list(leaves(scaled))
    model = exported(network.encoder, map_leaves(lambda part: part.example, scaled))
    example = np.zeros((parts[0].shape[0], network.feature_count), np.float32)
    return parts[0].graph.include(model, parts, example)


def _scaled(part: Standardize | OneHot, values: Any) -> Any:
    """Numbers keep their shape, as an encoder wants them."""
    if isinstance(part, OneHot):
        labels = values.astype(np.int64).reshape(-1, len(part.sizes)) + part.offsets
        for_each_feature = labels[:, np.arange(len(part.sizes)).repeat(part.sizes)]
        return (for_each_feature == np.arange(part.width)).astype(np.float32)
    own = part.parts()
    centred = values.astype(part.origin.dtype) - own["origin"] if part.is_wide else values
    return standardized(centred.astype(np.float32), own)


def _row_inputs(obs: Nested) -> Any:
    """`row_inputs`, for sets of one size: (sets, rows, features)."""
    rows = obs["candidates"]
    ones = np.ones_like(rows[..., :1])
    sizes = ones.sum(axis=1, keepdims=True)
    mean_sizes = abs(rows).sum(axis=1, keepdims=True) / sizes
    parts = [rows, relative(rows, mean_sizes), ones * np.log(sizes)]
    if "context" in obs:
        parts.append(ones * obs["context"].reshape(-1, 1, obs["context"].shape[1]))
    inputs = np.concatenate(parts, axis=2)
    return inputs.reshape(-1, inputs.shape[2])


def _tree_outputs(tree: Tree, labels: Labels, obs: Nested) -> Any:
    """`Tree.outputs_for`, with as many steps for every row."""
    states = _side_by_side(map_leaves(lambda part: part.astype(np.float64), obs))
    centred = (states - tree.centre).astype(np.float32)
    node = centred[:, :1].argmax(axis=1, keepdims=True)  # the root, 0, in each row
    for _ in range(tree.depth()):
        values = np.take_along_axis(centred, node.rows_of(tree.column), axis=1)
        inside = (values > node.rows_of(tree.above)) & (values <= node.rows_of(tree.up_to))
        node = (2 * node + inside).rows_of(tree.children.ravel())
    situation = node[:, 0].rows_of(tree.situation)
    is_within = ((centred >= tree.least) & (centred <= tree.most)).astype(np.float32)
    is_known = is_within.sum(axis=1, keepdims=True) >= len(tree.centre)
    outputs, usual = map(situation.rows_of, (tree.outputs, tree.usual_outputs))
    return labels.choose(states, outputs, usual, is_known)


def _decoded(space: Space, codec: ActionCodec, choices: list[Any], controls: Any) -> list[Any]:
    parts, pending = list(leaves(parts_of(space))), iter(choices)
    actions = []
    for part, columns in zip(parts, _control_columns(parts), strict=True):
        if isinstance(part, spaces.Box):
            values = _within_bounds(controls[:, columns], codec, columns, part)
        else:
            starts = choices_of(part)[1]
            values = _side_by_side([next(pending) for _ in starts]) + starts
        actions.append(values.astype(part.dtype).reshape(-1, *part.shape))
    return actions


def _encoded(space: Space, codec: ActionCodec, choices: list[Any], actions: list[Any]) -> list[Any]:
    """Each choice one-hot, and then the controls as they were taken."""
    taken = [choice == np.arange(n) for choice, n in zip(choices, codec.branches, strict=True)]
    parts = list(leaves(parts_of(space)))
    for part, action, columns in zip(parts, actions, _control_columns(parts), strict=True):
        if isinstance(part, spaces.Box):
            taken.append((_side_by_side(action) - codec.centre[columns]) / codec.radius[columns])
    return [each.astype(np.float32) for each in taken]


def _within_bounds(controls: Any, codec: ActionCodec, columns: slice, part: spaces.Box) -> Any:
    """Finite too, whatever the controls are. NaN counts as the centre."""
    low, high, is_float = codec.low[columns], codec.high[columns], part.dtype.kind == "f"
    if is_float:
        limits = np.finfo(part.dtype.name)
        low, high = np.maximum(low, limits.min), np.minimum(high, limits.max)
    else:  # as floats, the bounds of 64-bit integers may have been rounded outwards
        low, high = (
            np.where(abs(bound) < 2**53, bound, np.nextafter(bound, other))
            for bound, other in [(low, high), (high, low)]
        )
    dtype = np.result_type(part.dtype, np.float32)  # wide enough to hold the bounds exactly
    numbers = [codec.centre[columns], codec.radius[columns], low, high]
    centre, radius, low, high = np.array(numbers, dtype)
    is_nan = np.isnan(controls.astype(np.float32))
    values = (centre + radius * np.where(is_nan, 0, controls).astype(dtype)).clip(low, high)
    return values if is_float else np.rint(values)


def _control_columns(parts: list[Space]) -> Iterator[slice]:
    return _slices([part.low.size if isinstance(part, spaces.Box) else 0 for part in parts])


def _slices(sizes: Any) -> Iterator[slice]:
    return (slice(end - size, end) for size, end in zip(sizes, np.cumsum(sizes), strict=True))


def _side_by_side(parts: Nested) -> Any:
    """A list of them, or nested as an observation is."""
    flat = [
        part if len(part.shape) == 2 else part.reshape(-1, math.prod(part.shape[1:]))
        for part in (parts if isinstance(parts, list) else leaves(parts))
    ]
    return np.concatenate(flat, axis=1) if len(flat) > 1 else flat[0]
