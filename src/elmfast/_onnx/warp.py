"""The way back from a warped target."""

from elmfast._onnx.graph import Graph, Value
from elmfast._onnx.stages import translate
from elmfast._stages.warp import Exponential


@translate.register
def _exponential(stage: Exponential, graph: Graph, x: Value) -> Value:
    within = graph("Clip", x, 0.0, stage.top)
    root = graph("Exp", graph("Mul", within, 0.5))
    return graph("Mul", root, graph("Add", root, graph("Sub", x, within)))
