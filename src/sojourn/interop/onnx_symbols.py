"""Symbols that pass for NumPy arrays, and write down what is done to them as an ONNX graph.

So the NumPy code that defines a network exports it too. Every operator that they write means the
same in opsets 15 to 18, but for that of `max`, and Unity's inference engine has them all.
"""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import onnx
from numpy.lib.mixins import NDArrayOperatorsMixin
from onnx import helper, numpy_helper, version_converter

from sojourn.core.nested import Array

OPSET = 15  # Unity's inference engine documents 7 to 15

_OPERATORS: dict[Any, str] = {
    np.absolute: "Abs",
    np.add: "Add",
    np.bitwise_and: "And",
    np.divide: "Div",
    np.equal: "Equal",
    np.exp: "Exp",
    np.greater: "Greater",
    np.greater_equal: "GreaterOrEqual",
    np.isnan: "IsNaN",
    np.less: "Less",
    np.less_equal: "LessOrEqual",
    np.log: "Log",
    np.matmul: "MatMul",
    np.maximum: "Max",
    np.minimum: "Min",
    np.multiply: "Mul",
    np.rint: "Round",
    np.sign: "Sign",
    np.sqrt: "Sqrt",
    np.subtract: "Sub",
    np.tanh: "Tanh",
}


class Graph:
    def __init__(self) -> None:
        self._proto, self._opset = onnx.GraphProto(name="policy"), OPSET

    def input(self, name: str, example: Array, free_axes: Sequence[str]) -> "Symbol":
        self._proto.input.append(_port(name, example, free_axes))
        return Symbol(self, name, example)

    def apply(self, operator: str, operands: Sequence[Any], example: Array, **options: Any) -> Any:
        """The symbol for an operator's result, which is like `example`."""
        names, name = list(map(self._name_of, operands)), f"{operator}_{len(self._proto.node)}"
        self._proto.node.append(helper.make_node(operator, names, [name], **options))
        return Symbol(self, name, example)

    def include(self, model: onnx.ModelProto, inputs: Sequence["Symbol"], example: Array) -> Any:
        """The symbol for what another model makes of `inputs`. If that model cannot be put in
        `OPSET`, the whole graph takes on its newer one.
        """
        with suppress(RuntimeError):
            model = version_converter.convert_version(model, OPSET)
        included = onnx.compose.add_prefix_graph(model.graph, "encoder/")
        for symbol, port in zip(inputs, included.input, strict=True):
            self._rename(symbol, port.name)
        for node in included.node:
            self._proto.node.append(node)
            self._proto.node[-1].ClearField("metadata_props")  # stack traces, with the user's paths
        self._proto.initializer.extend(included.initializer)
        (self._opset,) = (used.version for used in model.opset_import if not used.domain)
        return Symbol(self, included.output[0].name, example)

    def finish(self, outputs: Mapping[str, "Symbol"]) -> onnx.ModelProto:
        for name, symbol in outputs.items():
            self._rename(symbol, name)
            self._proto.output.append(_port(name, symbol.example, ["batch"]))
        opsets = [helper.make_opsetid("", self._opset)]
        return helper.make_model_gen_version(
            self._proto, opset_imports=opsets, producer_name="sojourn"
        )

    def _rename(self, symbol: "Symbol", name: str) -> None:
        self._proto.node.append(helper.make_node("Identity", [symbol.name], [name]))

    def _name_of(self, operand: Any) -> str:
        if isinstance(operand, Symbol):
            return operand.name
        name = f"constant_{len(self._proto.initializer)}"
        self._proto.initializer.append(numpy_helper.from_array(np.asarray(operand), name))
        return name


class Symbol(NDArrayOperatorsMixin):
    """It carries an example, from which NumPy works out each result's dtype and shape."""

    def __init__(self, graph: Graph, name: str, example: Array) -> None:
        self.graph, self.name, self.example = graph, name, example
        self.dtype, self.shape = example.dtype, example.shape

    def __array_ufunc__(self, ufunc: Any, method: str, *operands: Any, **options: Any) -> Any:
        if ufunc in _REWRITTEN:
            return _REWRITTEN[ufunc](*operands)
        example = ufunc(*map(_example_of, operands))
        return self.graph.apply(_OPERATORS[ufunc], _in_one_dtype(operands), example)

    def __array_function__(self, function: Any, types: Any, arguments: Any, options: Any) -> Any:
        return _REWRITTEN[function](*arguments, **options)

    def __getitem__(self, index: tuple[Any, ...]) -> Any:
        """All but the last axis are taken whole. That has a slice, or any indices."""
        example, last = self.example[index], index[-1]
        if isinstance(last, slice):
            start, stop, _ = last.indices(self.shape[-1])
            return self.graph.apply("Slice", [self, [start], [stop], [-1]], example)
        return self.graph.apply("Gather", [self, last], example, axis=-1)

    def astype(self, dtype: Any) -> Any:
        if self.dtype == dtype:
            return self
        kind = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
        return self.graph.apply("Cast", [self], self.example.astype(dtype), to=kind)

    def reshape(self, *shape: int) -> Any:
        return self.graph.apply("Reshape", [self, np.array(shape)], self.example.reshape(shape))

    def reshape_like(self, other: "Symbol") -> Any:
        example = self.example.reshape(other.shape)
        return self.graph.apply("Reshape", [self, _shape_of(other)], example)

    def clip(self: Any, min: Any = None, max: Any = None) -> Any:
        raised = self if min is None else np.maximum(self, min)
        return raised if max is None else np.minimum(raised, max)

    def sum(self, axis: int, keepdims: bool) -> Any:
        example = self.example.sum(axis, keepdims=keepdims)
        return self.graph.apply("ReduceSum", [self, [axis]], example, keepdims=keepdims)

    def max(self, axis: int, keepdims: bool) -> Any:
        example = self.example.max(axis, keepdims=keepdims)
        return self.graph.apply("ReduceMax", [self], example, axes=[axis], keepdims=keepdims)

    def argmax(self, axis: int, keepdims: bool = False) -> Any:
        example = self.example.argmax(axis, keepdims=keepdims)
        return self.graph.apply("ArgMax", [self], example, axis=axis, keepdims=keepdims)

    def rows_of(self, table: Array) -> Any:
        """`table[self]`, which NumPy would not hand over to a symbol."""
        return self.graph.apply("Gather", [table, self], table[self.example])


def _where(condition: Symbol, *options: Any) -> Any:
    example = np.where(condition.example, *map(_example_of, options))
    return condition.graph.apply("Where", [condition, *_in_one_dtype(options)], example)


def _concatenate(parts: Sequence[Symbol], axis: int) -> Any:
    example = np.concatenate([part.example for part in parts], axis)
    return parts[0].graph.apply("Concat", _in_one_dtype(parts), example, axis=axis)


def _ones_like(symbol: Symbol) -> Any:
    operands = np.ones((), symbol.dtype), _shape_of(symbol)
    return symbol.graph.apply("Expand", operands, np.ones_like(symbol.example))


def _take_along_axis(symbol: Symbol, indices: Symbol, axis: int) -> Any:
    example = np.take_along_axis(symbol.example, indices.example, axis)
    return symbol.graph.apply("GatherElements", [symbol, indices], example, axis=axis)


_REWRITTEN: dict[Any, Callable[..., Any]] = {
    np.concatenate: _concatenate,
    np.fmax: lambda values, least: np.where(values > least, values, least),
    np.log1p: lambda values: np.log(values + 1),
    np.matvec: lambda matrix, rows: rows @ matrix.T,
    np.ones_like: _ones_like,
    np.take_along_axis: _take_along_axis,
    np.where: _where,
}


def _shape_of(symbol: Symbol) -> Any:
    return symbol.graph.apply("Shape", [symbol], np.array(symbol.shape))


def _example_of(operand: Any) -> Any:
    return operand.example if isinstance(operand, Symbol) else operand


def _in_one_dtype(operands: Sequence[Any]) -> list[Any]:
    dtype = np.result_type(*map(_example_of, operands))
    return [x.astype(dtype) if isinstance(x, Symbol) else np.asarray(x, dtype) for x in operands]


def _port(name: str, example: Array, free_axes: Sequence[str]) -> onnx.ValueInfoProto:
    shape = [*free_axes, *example.shape[len(free_axes) :]]
    return helper.make_tensor_value_info(
        name, helper.np_dtype_to_tensor_dtype(example.dtype), shape
    )
