"""The way back from a warped target."""

from elmfast._onnx.graph import Graph, Value
from elmfast._onnx.stages import translate
from elmfast._stages.warp import Exponential


@translate.register
def _exponential(stage: Exponential, graph: Graph, x: Value) -> Value:
    within = graph("Clip", x, 0.0, stage.top)
    return graph("Mul", graph("Exp", within), graph("Add", graph("Sub", x, within), 1.0))
