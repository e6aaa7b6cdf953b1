"""An ONNX graph under construction, and its tensors."""

from collections.abc import Callable
from functools import partial, partialmethod
from typing import Any

import numpy as np

from elmfast._extras import import_extra
from elmfast._types import Array

# Old enough for the runtimes found beside a plant.
OPSET, IR_VERSION = 17, 8
_OPSETS = {"": OPSET, "ai.onnx.ml": 2}


class Value:
    """A tensor. A method with the name of an operator, such as `x.Exp()`, adds that node with x as its first input.

    Any operand that is no Value becomes a constant. In arithmetic the Value must stand on the left.
    """

    def __init__(self, graph: "Graph", name: str) -> None:
        self.graph, self.name = graph, name

    def _apply(self, operator: str, *others: Any, **attributes: Any) -> "Value":
        return self.graph.node(operator, self, *others, **attributes)

    def __getattr__(self, operator: str) -> Callable[..., "Value"]:
        return partial(self._apply, operator)

    __add__ = partialmethod(_apply, "Add")
    __sub__ = partialmethod(_apply, "Sub")
    __mul__ = partialmethod(_apply, "Mul")
    columns = partialmethod(_apply, "Gather", axis=1)
    beside = partialmethod(_apply, "Concat", axis=1)

    def astype(self, dtype: Any) -> "Value":
        return self.Cast(to=self.graph.element_type(dtype))

    def rows_of(self, table: Array) -> "Value":
        """With this tensor as the indices."""
        return self.graph.node("Gather", table, self)

    def sum(self, axis: int) -> "Value":
        return self.ReduceSum([axis]).Squeeze([axis])


class Graph:
    def __init__(self) -> None:
        self.names = {"", "prediction", "label", "probabilities", "scores", "codes"}  # the outputs' names are kept free
        self.onnx = import_extra("onnx", "onnx")
        self.nodes: list[Any] = []
        self.constants: list[Any] = []
        self.inputs: list[Any] = []
        self.outputs: list[Any] = []

    def _unused(self, name: str) -> str:
        """Inputs are declared first, so they keep the user's names where they can."""
        while name in self.names:
            name += "_"
        self.names.add(name)
        return name

    def _name_of(self, operand: Any) -> str:
        if isinstance(operand, Value):
            return operand.name
        name = self._unused(f"constant_{len(self.constants)}")
        self.constants.append(self.onnx.numpy_helper.from_array(np.asarray(operand), name))
        return name

    def node(self, operator: str, *operands: Any, **attributes: Any) -> Value:
        name = self._unused(f"{operator}_{len(self.nodes)}")
        self.nodes.append(
            self.onnx.helper.make_node(operator, [*map(self._name_of, operands)], [name], name, **attributes)
        )
        return Value(self, name)

    def element_type(self, dtype: Any) -> int:
        return self.onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype))

    def _declare(self, name: str, dtype: Any, row_shape: tuple[int, ...]) -> Any:
        return self.onnx.helper.make_tensor_value_info(name, self.element_type(dtype), ["rows", *row_shape])

    def add_input(self, name: str, *row_shape: int, dtype: Any = np.float64) -> Value:
        self.inputs.append(self._declare(name := self._unused(name), dtype, row_shape))
        return Value(self, name)

    def add_output(self, name: str, value: Value, *row_shape: int, dtype: Any = np.float64) -> None:
        self.nodes.append(self.onnx.helper.make_node("Identity", [value.name], [name], name))
        self.outputs.append(self._declare(name, dtype, row_shape))

    def finish(self, name: str, metadata: dict[str, str]) -> Any:
        helper = self.onnx.helper
        domains = {node.domain for node in self.nodes}
        model = helper.make_model(
            helper.make_graph(self.nodes, name, self.inputs, self.outputs, self.constants),
            ir_version=IR_VERSION,
            opset_imports=[helper.make_opsetid(domain, _OPSETS[domain]) for domain in sorted(domains)],
            producer_name="elmfast",
        )
        helper.set_model_props(model, metadata)
        return model
