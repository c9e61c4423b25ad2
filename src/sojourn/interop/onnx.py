"""A trained policy as one ONNX file: raw observations and masks in, greedy actions out."""

import json
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium import spaces

from sojourn.core.errors import InputError, SojournError, needs_extra, warn
from sojourn.core.jit import without_compiling
from sojourn.core.nested import Array, Nested, leaves, map_leaves
from sojourn.core.publish import publish
from sojourn.policy.network import PolicyNetwork
from sojourn.policy.policy import Policy
from sojourn.policy.recurrent import RecurrentActorCritic, as_input
from sojourn.spaces.actions import ActionCodec
from sojourn.spaces.candidates import Candidates
from sojourn.spaces.structure import Space, parts_of

# The operators that Unity's manual lists as unsupported, and three that it does not list at all.
_NOT_IN_UNITY = re.compile(
    "BitShift|Det|EyeLike|GRU|If|Loop|MaxUnpool|MeanVarianceNormalization|RNN|Scan|Unique"
    "|StringNormalizer|TfIdfVectorizer|.*(Integer|[Qq]uantize|QLinear|Loss|Optional|Sequence).*"
    "|LpPool|GlobalLpPool|LpNormalization|MaxRoiPool"
)
_TRIAL_ROWS, _TRIAL_SET = 32, 7


@without_compiling
def export_onnx(policy: Policy, path: Path) -> None:
    """Write the policy to `path`, once onnxruntime has been seen to act as it does."""
    with needs_extra("onnx"):
        import onnx
        import onnxruntime

        from sojourn.interop.onnx_symbols import OPSET
    if not isinstance(network := policy.actor, PolicyNetwork):
        raise InputError("only the policies of Sojourn's own algorithms can be exported to ONNX")
    if network.encoder:
        with needs_extra("onnx"):
            import onnxscript  # noqa: F401 (torch's exporter needs it)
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
        written = _model_of(network, inputs)
        actions = onnxruntime.InferenceSession(written.SerializeToString()).run(None, inputs)
    except Exception as error:  # the libraries share no base class, and an encoder may do anything
        reason = str(_first_cause(error)).strip().partition("\n")[0]
        raise SojournError(f"this network cannot be exported to ONNX: {reason}") from error
    remembers_alike = not isinstance(network, RecurrentActorCritic) or np.allclose(
        actions.pop(), network.next_memory(seen, _nested(network.action_space, actions)), 1e-3, 1e-3
    )
    if not (remembers_alike and _agree(actions, expected, network.action_space)):
        raise SojournError(
            "the ONNX model acts otherwise than the policy, so it was not written; "
            "an encoder must not branch on its input's values or draw random numbers"
        )
    names = {"feature_names": policy.names.features, "action_names": policy.names.actions}
    onnx.helper.set_model_props(written, {k: json.dumps(v) for k, v in names.items() if v})
    with publish(path) as draft:
        draft.write_bytes(written.SerializeToString())
    needs = sorted({n.op_type for n in written.graph.node if _NOT_IN_UNITY.fullmatch(n.op_type)})
    needs += [f"opset {used.version}" for used in written.opset_import if used.version > OPSET]
    if needs:
        warn(f"Unity may not load {path}, because its encoder needs {', '.join(needs)}")


def _model_of(network: PolicyNetwork, inputs: dict[str, Array]) -> Any:
    from sojourn.interop.onnx_networks import greedy_actions
    from sojourn.interop.onnx_symbols import Graph

    graph, symbols, space = Graph(), [], network.observation_space
    for name, values in inputs.items():
        has_sets = isinstance(space, Candidates) and name != "obs.context"
        # Fewer rows than the trial has, so that a size fixed by mistake shows there.
        symbols.append(graph.input(name, values[:2], ["batch", *["candidates"] * has_sets]))
    obs = _nested(space, symbols)
    others = {each.name: each for each in symbols if not each.name.startswith("obs")}
    names = [*_names("action", network.action_space), *["next_memory"] * network.has_memory]
    return graph.finish(dict(zip(names, greedy_actions(network, obs, **others), strict=True)))


def _first_cause(error: BaseException) -> BaseException:
    return _first_cause(error.__cause__) if error.__cause__ else error


def _nested(space: Space, values: Iterable[Any]) -> Nested:
    each = iter(values)
    return map_leaves(lambda _: next(each), parts_of(space))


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
