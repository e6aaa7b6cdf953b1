"""An ONNX graph under construction. A value is its name; an array becomes a constant."""

from typing import Any, TypeAlias

import numpy as np

from elmfast._extras import import_extra
from elmfast._types import Array

# Old enough for the runtimes found beside a plant.
OPSET, IR_VERSION = 17, 8
_OPSETS = {"": OPSET, "ai.onnx.ml": 2}

Value: TypeAlias = str


class Graph:
    def __init__(self) -> None:
        self.names = {"", "prediction", "label", "probabilities", "scores", "codes"}  # the outputs' names are kept free
        self.onnx = import_extra("onnx", "onnx")
        self.nodes: list[Any] = []
        self.constants: list[Any] = []
        self.inputs: list[Any] = []
        self.outputs: list[Any] = []

    def _unused(self, name: str) -> Value:
        """Inputs are declared first, so they keep the user's names where they can."""
        while name in self.names:
            name += "_"
        self.names.add(name)
        return name

    def _value(self, operand: Value | Array | float) -> Value:
        if isinstance(operand, Value):
            return operand
        name = self._unused(f"constant_{len(self.constants)}")
        array = operand if isinstance(operand, np.ndarray) else np.array(operand, np.float64)
        self.constants.append(self.onnx.numpy_helper.from_array(array, name))
        return name

    def __call__(self, operator: str, *operands: Value | Array | float, **attributes: Any) -> Value:
        name = self._unused(f"{operator}_{len(self.nodes)}")
        inputs = [self._value(operand) for operand in operands]
        self.nodes.append(self.onnx.helper.make_node(operator, inputs, [name], name, **attributes))
        return name

    def _declare(self, name: str, dtype: Any, row_shape: tuple[int, ...]) -> Any:
        element = self.onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
        return self.onnx.helper.make_tensor_value_info(name, element, ["rows", *row_shape])

    def add_input(self, name: str, row_shape: tuple[int, ...], dtype: Any = np.float64) -> Value:
        self.inputs.append(self._declare(name := self._unused(name), dtype, row_shape))
        return name

    def add_output(self, name: str, value: Value, row_shape: tuple[int, ...], dtype: Any = np.float64) -> None:
        self.nodes.append(self.onnx.helper.make_node("Identity", [value], [name], name))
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


def integers(*values: Any) -> Array:
    return np.array(values, np.int64)
