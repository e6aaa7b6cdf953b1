"""The way back from a warped target."""

from elmfast._onnx.graph import Graph, Value
from elmfast._onnx.stages import translate
from elmfast._stages.warp import LOWER_SLOPE, Exponential


@translate.register
def _exponential(stage: Exponential, graph: Graph, x: Value) -> Value:
    within = graph("Clip", x, 0.0, stage.top)
    root = graph("Exp", graph("Mul", within, 0.5))
    beyond = graph("Sub", x, within)
    return graph("Mul", root, graph("Add", root, graph("Max", beyond, graph("Mul", beyond, LOWER_SLOPE))))
