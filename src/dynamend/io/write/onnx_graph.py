"""A function of float64 arrays as an ONNX model, by translating what JAX records of it."""

from collections.abc import Callable, Mapping, Sequence
from itertools import chain, count
from string import ascii_lowercase
from typing import Any, NamedTuple

import jax
import numpy as np
import onnx
from jax.extend.core import Literal
from onnx import helper, numpy_helper

from dynamend.numerics.device import on_device

OPSET, _IR_VERSION = 18, 8
_ELEMENTWISE = {
    "add": "Add", "sub": "Sub", "mul": "Mul", "div": "Div", "neg": "Neg", "abs": "Abs", "max": "Max",
    "min": "Min", "sqrt": "Sqrt", "exp": "Exp", "tanh": "Tanh", "sin": "Sin", "cos": "Cos",
    "log": "Log", "copy": "Identity", "lt": "Less", "gt": "Greater", "ge": "GreaterOrEqual", "and": "And",
}  # fmt: skip
_INTEGER, _BOOLEAN = onnx.TensorProto.INT64, onnx.TensorProto.BOOL
_REDUCTIONS = {"reduce_sum": "ReduceSum", "reduce_max": "ReduceMax", "reduce_min": "ReduceMin"}


class _Value(NamedTuple):
    """A tensor in the graph. Anything else that the translation passes round is a constant."""

    name: str
    shape: tuple[int, ...]


def translated(
    function: Callable[..., Sequence[Any]], inputs: Mapping[str, tuple[int, ...]], outputs: Sequence[str]
) -> onnx.ModelProto:
    """`inputs` names the arguments and gives their shapes. Those that no output needs are left out."""
    with on_device(double=True):
        with jax.disable_jit():  # which unrolls loops
            traced = jax.make_jaxpr(function)(*(np.zeros(shape) for shape in inputs.values()))
        graph = _Graph()
        results = graph.call(traced.jaxpr, traced.consts, [_Value(*item) for item in inputs.items()])
    for name, result in zip(outputs, results, strict=True):
        graph.nodes.append(helper.make_node("Identity", [graph.name_of(result)], [name]))
    needed, nodes = set(outputs), []
    for node in reversed(graph.nodes):
        if needed.intersection(node.output):
            needed.update(_read_by(node))
            nodes.append(node)
    whole = helper.make_graph(
        nodes[::-1],
        "step",
        [_described(name, shape) for name, shape in inputs.items() if name in needed],
        [_described(name, result.shape) for name, result in zip(outputs, results, strict=True)],
        [numpy_helper.from_array(array, name) for name, array in graph.constants.values() if name in needed],
    )
    versions = [helper.make_opsetid("", OPSET)]
    return helper.make_model(whole, producer_name="dynamend", opset_imports=versions, ir_version=_IR_VERSION)


def _read_by(node: onnx.NodeProto) -> list[str]:
    """A loop's body also reads values from outside it."""
    inner = (each for attribute in node.attribute for each in attribute.g.node)
    return [*node.input, *chain.from_iterable(map(_read_by, inner))]


def _described(name: str, shape: Sequence[int], kind: int = onnx.TensorProto.DOUBLE) -> onnx.ValueInfoProto:
    return helper.make_tensor_value_info(name, kind, shape)


class _Graph:
    def __init__(self) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.constants: dict[tuple, tuple[str, np.ndarray]] = {}
        self._names = (f"value_{number}" for number in count())

    def call(self, jaxpr: Any, constants: Sequence[Any], arguments: Sequence[Any]) -> list[Any]:
        known = dict(zip([*jaxpr.constvars, *jaxpr.invars], [*constants, *arguments], strict=True))

        def read(variable: Any) -> Any:
            return variable.val if isinstance(variable, Literal) else known[variable]

        for equation in jaxpr.eqns:
            results = self._equation(equation, [read(variable) for variable in equation.invars])
            known.update(zip(equation.outvars, results, strict=True))
        return [read(variable) for variable in jaxpr.outvars]

    def _equation(self, equation: Any, operands: list[Any]) -> Sequence[Any]:
        primitive, options = equation.primitive, equation.params
        if inner := options.get("jaxpr"):
            return self.call(inner.jaxpr, inner.consts, operands)
        if not any(isinstance(operand, _Value) for operand in operands):
            results = primitive.bind(*operands, **options)
            return results if primitive.multiple_results else [results]
        if primitive.name == "while":
            return self._loop(operands, options)
        shape = equation.outvars[0].aval.shape
        if not np.prod(shape):
            return [np.empty(shape)]
        return [_Value(self._operation(primitive, operands, options, shape), shape)]

    def _loop(self, operands: list[Any], options: Any) -> list[_Value]:
        """A `while` over float64 values, as a Loop whose body ends with the next test."""
        test, body, split = options["cond_jaxpr"], options["body_jaxpr"], options["cond_nconsts"]
        fixed = split + options["body_nconsts"]

        def tested(values: list[Any]) -> Any:
            return self.call(test.jaxpr, test.consts, [*operands[:split], *values])[0]

        def fresh() -> list[_Value]:
            return [_Value(next(self._names), aval.shape) for aval in body.out_avals]

        first, outer, self.nodes = tested(operands[fixed:]), self.nodes, []
        before = fresh()
        results = self.call(body.jaxpr, body.consts, [*operands[split:fixed], *before])
        again, *after = (self._node("Identity", value) for value in (tested(results), *results))
        counter, flag = (_described(next(self._names), (), kind) for kind in (_INTEGER, _BOOLEAN))
        inner = helper.make_graph(
            self.nodes,
            "body",
            [counter, flag, *(_described(*value) for value in before)],
            [
                _described(again, (), _BOOLEAN),
                *map(_described, after, (v.shape for v in before), strict=True),
            ],
        )
        self.nodes, last = outer, fresh()
        inputs = ["", *map(self.name_of, (first, *operands[fixed:]))]
        self.nodes.append(helper.make_node("Loop", inputs, [value.name for value in last], body=inner))
        return last

    def _operation(self, primitive: Any, operands: list[Any], options: Any, shape: tuple[int, ...]) -> str:
        first = operands[0]
        match primitive.name:
            case name if name in _ELEMENTWISE:
                return self._node(_ELEMENTWISE[name], *operands)
            case name if name in _REDUCTIONS:
                return self._node(_REDUCTIONS[name], first, _integers(options["axes"]), keepdims=0)
            case "reduce_and" | "reduce_or":  # ONNX reduces only numbers
                numbers = self._node("Cast", first, to=_INTEGER)
                kind = "ReduceMin" if primitive.name == "reduce_and" else "ReduceMax"
                reduced = self._node(kind, numbers, _integers(options["axes"]), keepdims=0)
                return self._node("Cast", reduced, to=_BOOLEAN)
            case "select_n":
                return self._node("Where", first, operands[2], operands[1])
            case "square":
                return self._node("Mul", first, first)
            case "integer_pow":
                return self._node("Pow", first, np.float64(options["y"]))
            case "convert_element_type" | "reshape" | "squeeze":
                return self._node("Reshape", first, _integers(shape))
            case "transpose":
                return self._node("Transpose", first, perm=options["permutation"])
            case "concatenate":
                return self._node(
                    "Concat", *(o for o in operands if np.prod(o.shape)), axis=options["dimension"]
                )
            case "broadcast_in_dim":
                sizes = dict(zip(options["broadcast_dimensions"], first.shape, strict=True))
                lined_up = self._node(
                    "Reshape", first, _integers([sizes.get(k, 1) for k in range(len(shape))])
                )
                return self._node("Expand", lined_up, _integers(shape))
            case "slice":
                limits = options["start_indices"], options["limit_indices"], range(len(shape))
                return self._node(
                    "Slice", first, *map(_integers, (*limits, options["strides"] or [1] * len(shape)))
                )
            case "stack":
                layers = (self._node("Unsqueeze", each, _integers([options["axis"]])) for each in operands)
                return self._node("Concat", *layers, axis=options["axis"])
            case "pad" if not any(between for *_, between in options["padding_config"]):
                before, after, _ = zip(*options["padding_config"], strict=True)
                return self._node("Pad", first, _integers(before + after), operands[1])
            case "gather" | "dynamic_slice" | "rev":
                # Their indices are constants, so picking from the positions themselves says what is picked.
                positions = np.arange(np.prod(first.shape), dtype=float).reshape(first.shape)
                picked = np.asarray(primitive.bind(positions, *operands[1:], **options), np.int32)
                return self._node("Gather", self._node("Reshape", first, _integers([-1])), picked)
            case "dot_general" if not all(np.prod(operand.shape) for operand in operands):
                return self.name_of(np.zeros(shape))
            case "dot_general":
                return self._node(
                    "Einsum", *operands, equation=_einsum(operands, *options["dimension_numbers"])
                )
        raise NotImplementedError(f"no ONNX translation of {primitive.name}")

    def _node(self, kind: str, *operands: Any, **attributes: Any) -> str:
        name = next(self._names)
        self.nodes.append(helper.make_node(kind, list(map(self.name_of, operands)), [name], **attributes))
        return name

    def name_of(self, operand: Any) -> str:
        if isinstance(operand, _Value | str):
            return operand if isinstance(operand, str) else operand.name
        array = np.asarray(operand)
        array = array.astype(float) if array.dtype.kind == "f" else array
        key = array.shape, array.dtype, array.tobytes()
        return self.constants.setdefault(key, (f"constant_{len(self.constants)}", array))[0]


def _integers(values: Any) -> np.ndarray:
    return np.array(list(values), np.int64)


def _einsum(operands: list[Any], summed: Any, batched: Any) -> str:
    """The result has the batch axes, then the left's other axes, then the right's."""
    split = len(operands[0].shape)
    left, right = ascii_lowercase[:split], list(ascii_lowercase[split : split + len(operands[1].shape)])
    for own, other in (*zip(*summed, strict=True), *zip(*batched, strict=True)):
        right[other] = left[own]
    free = [axis for axis in left if axis not in right] + [axis for axis in right if axis not in left]
    return f"{left},{''.join(right)}->{''.join([left[k] for k in batched[0]] + free)}"
