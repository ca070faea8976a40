"""Collect the nodes of a graph, through tensors that have Python's operators."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
import onnx
from numpy.typing import DTypeLike
from onnx import helper, numpy_helper

#: The domain of the operators for classical machine learning.
ML = "ai.onnx.ml"
#: The oldest operator sets that have all that is needed, so that old runtimes do too.
OPSETS = {"": 17, ML: 3}
#: The version of the file format that came with those operator sets.
IR_VERSION = 8

Operand: TypeAlias = "Tensor | np.ndarray | float"


class Graph:
    """Nodes and constants in order of use, whose names start with ``prefix``."""

    def __init__(self, prefix: str = "skcalib/") -> None:
        self.prefix = prefix
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[onnx.TensorProto] = []
        self._scalars: dict[tuple[np.dtype, float], Tensor] = {}

    def constant(
        self, values: np.ndarray | float, dtype: DTypeLike | None = None
    ) -> "Tensor":
        """Store an array or a number. Equal numbers are stored once."""
        array = np.asarray(values, dtype=dtype)
        key = None if array.ndim else (array.dtype, array.item())
        if key in self._scalars:
            return self._scalars[key]
        name = f"{self.prefix}constant_{len(self.constants)}"
        self.constants.append(numpy_helper.from_array(array, name))
        tensor = Tensor(self, name, array.dtype)
        if key:
            self._scalars[key] = tensor
        return tensor

    def add(
        self,
        operator: str,
        inputs: Sequence["Tensor"],
        dtype: DTypeLike,
        domain: str = "",
        name: str | None = None,
        **attributes: object,
    ) -> "Tensor":
        """Add a node, and return its output, which has the type ``dtype``."""
        label = f"{self.prefix}{operator}_{len(self.nodes)}"
        names, output = [tensor.name for tensor in inputs], name or label
        node = helper.make_node(operator, names, [output], label, domain=domain)
        node.attribute.extend(
            map(helper.make_attribute, attributes, attributes.values())
        )
        self.nodes.append(node)
        return Tensor(self, output, np.dtype(dtype))

    def needed_for(
        self, outputs: Sequence["Tensor"]
    ) -> tuple[list[onnx.NodeProto], list[onnx.TensorProto]]:
        """Return the nodes and constants on which some outputs depend."""
        needed, nodes = {output.name for output in outputs}, []
        for node in reversed(self.nodes):
            if not needed.isdisjoint(node.output):
                needed.update(node.input)
                nodes.append(node)
        return nodes[::-1], [each for each in self.constants if each.name in needed]

    def model(
        self,
        inputs: Sequence["Tensor"],
        output: "Tensor",
        n_outputs: int,
        metadata: Mapping[str, str],
    ) -> onnx.ModelProto:
        """Return the model of one output, with a column for each of ``n_outputs``."""
        nodes, constants = self.needed_for([output])
        shape: list[int | str] = ["rows"]
        shape += [n_outputs] if n_outputs > 1 else []
        declared = [tensor.declare(["rows"]) for tensor in inputs]
        graph = helper.make_graph(
            nodes, "skcalib", declared, [output.declare(shape)], constants
        )
        model = helper.make_model(
            graph,
            opset_imports=[helper.make_opsetid(*pair) for pair in OPSETS.items()],
            ir_version=IR_VERSION,
            producer_name="skcalib",
        )
        helper.set_model_props(model, dict(metadata))
        return model


@dataclass(frozen=True, eq=False)
class Tensor:
    """A value in a graph. A plain number beside it takes its type."""

    graph: Graph
    name: str
    dtype: np.dtype

    def apply(
        self, operator: str, *others: Operand, dtype: DTypeLike | None = None
    ) -> "Tensor":
        """Add a node over this tensor and others of its type."""
        inputs = [self, *map(self.like, others)]
        return self.graph.add(operator, inputs, dtype or self.dtype)

    def like(self, value: Operand) -> "Tensor":
        """Return a tensor as it is, and anything else as a constant of this type."""
        if isinstance(value, Tensor):
            return value
        return self.graph.constant(value, self.dtype)

    def cast(self, dtype: DTypeLike) -> "Tensor":
        """Convert to another type."""
        if self.dtype == dtype:
            return self
        to = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
        return self.graph.add("Cast", [self], dtype, to=to)

    def reshape(self, *shape: int) -> "Tensor":
        """Do as NumPy's ``reshape`` does."""
        return self.apply("Reshape", self.graph.constant(np.array(shape), np.int64))

    def column(self, position: int) -> "Tensor":
        """Return one column of a matrix."""
        index = self.graph.constant(position, np.int64)
        return self.graph.add("Gather", [self, index], self.dtype, axis=1)

    def declare(self, shape: Sequence[int | str]) -> onnx.ValueInfoProto:
        """Describe the tensor as an input or an output."""
        element = helper.np_dtype_to_tensor_dtype(self.dtype)
        return helper.make_tensor_value_info(self.name, element, shape)

    def equals(self, other: Operand) -> "Tensor":
        """Compare each element."""
        return self.apply("Equal", other, dtype=bool)

    def is_nan(self) -> "Tensor":
        """Mark the elements that are NaN."""
        return self.apply("IsNaN", dtype=bool)

    def between(self, low: float, high: float) -> "Tensor":
        """Mark the elements from ``low`` to ``high``, which NaN is not among."""
        return (self >= low) & (self <= high)

    def clip(self, low: float, high: float) -> "Tensor":
        """Do as NumPy's ``clip`` does."""
        return self.apply("Clip", low, high)

    def __add__(self, other: Operand) -> "Tensor":
        return self.apply("Add", other)

    def __sub__(self, other: Operand) -> "Tensor":
        return self.apply("Sub", other)

    def __rsub__(self, other: float) -> "Tensor":
        return self.like(other) - self

    def __mul__(self, other: Operand) -> "Tensor":
        return self.apply("Mul", other)

    def __truediv__(self, other: Operand) -> "Tensor":
        return self.apply("Div", other)

    def __neg__(self) -> "Tensor":
        return self.apply("Neg")

    def __abs__(self) -> "Tensor":
        return self.apply("Abs")

    def __lt__(self, other: "Tensor | float") -> "Tensor":
        return self.apply("Less", other, dtype=bool)

    def __le__(self, other: "Tensor | float") -> "Tensor":
        return self.apply("LessOrEqual", other, dtype=bool)

    def __gt__(self, other: "Tensor | float") -> "Tensor":
        return self.apply("Greater", other, dtype=bool)

    def __ge__(self, other: "Tensor | float") -> "Tensor":
        return self.apply("GreaterOrEqual", other, dtype=bool)

    def __and__(self, other: "Tensor") -> "Tensor":
        return self.apply("And", other)

    def __invert__(self) -> "Tensor":
        return self.apply("Not")


def where(condition: Tensor, then: Operand, otherwise: Operand) -> Tensor:
    """Do as NumPy's ``where`` does. At least one of the choices is a tensor."""
    typed = then if isinstance(then, Tensor) else otherwise
    assert isinstance(typed, Tensor)
    inputs = [condition, typed.like(then), typed.like(otherwise)]
    return condition.graph.add("Where", inputs, typed.dtype)


def take(values: np.ndarray, index: Tensor) -> Tensor:
    """Return ``values[index]``, as int64 or float64."""
    dtype = np.float64 if values.dtype.kind == "f" else np.int64
    return index.graph.constant(values, dtype).apply("Gather", index)


def stack(columns: Sequence[Tensor]) -> Tensor:
    """Put vectors of one type side by side in a matrix."""
    parts = [column.reshape(-1, 1) for column in columns]
    return parts[0].graph.add("Concat", parts, parts[0].dtype, axis=1)


def add_up(terms: Sequence[Tensor]) -> Tensor:
    """Return the sum of one or more tensors of floats."""
    return terms[0].apply("Sum", *terms[1:]) if len(terms) > 1 else terms[0]
