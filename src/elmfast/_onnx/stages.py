"""One translation per kind of stage, from operators that onnxruntime has in float64.

Products are Gemm, never MatMul: onnxruntime folds a scalar factor beside a MatMul into a float32 attribute.
"""

from functools import partial, reduce, singledispatch

import numpy as np

from elmfast._onnx.graph import Graph, Value, integers
from elmfast._stages.core import Chain, Dense, Expansion, Radial, Scale, Squash, Stage, Sum
from elmfast._stages.mixture import Clip, Mixture, Products, Proximity
from elmfast._types import Array

_ACTIVATIONS = {"identity": "Identity", "sigmoid": "Sigmoid", "tanh": "Tanh", "relu": "Relu", "sine": "Sin"}
_SQUARABLE = 1e140
_WAVELET_FREQUENCY = 1.75
# Beyond this gamma·‖centre‖², the expanded square loses too many digits.
_MOST_REACH = 1e5


@singledispatch
def translate(stage: Stage, graph: Graph, x: Value) -> Value:
    raise NotImplementedError(f"There is no ONNX form of a {type(stage).__name__} stage.")


def _affine(graph: Graph, x: Value, weights: Array, bias: Array) -> Value:
    # Before version 1.18, onnxruntime fuses a Gemm with an activation right after it, into a float32-only operator.
    return graph("Add", graph("Gemm", x, weights), bias)


def _row_squares(graph: Graph, x: Value) -> Value:
    return graph("ReduceSum", graph("Mul", x, x), integers(1))


def _column_offsets(graph: Graph, x: Value, centers: Array) -> list[Value]:
    """For each input, the (rows, centres) differences."""
    return [graph("Sub", graph("Gather", x, integers(k), axis=1), column) for k, column in enumerate(centers.T)]


def _expanded_distances(graph: Graph, x: Value, centers: Array) -> Value:
    origin = np.median(centers, axis=0)
    centers, x = centers - origin, graph("Sub", x, origin)
    cross = _affine(graph, x, -2 * centers.T, np.square(centers).sum(axis=1))
    return graph("Relu", graph("Add", cross, _row_squares(graph, x)))


def _wave(graph: Graph, offset: Value, gamma: float) -> Value:
    phase = graph("Mul", offset, _WAVELET_FREQUENCY * np.sqrt(2 * gamma))
    return graph("Sin", graph("Add", phase, np.pi / 2))  # older runtimes have no float64 Cos


@translate.register
def _scale(stage: Scale, graph: Graph, x: Value) -> Value:
    return graph("Mul", graph("Sub", x, stage.shift), stage.factor)


@translate.register
def _squash(stage: Squash, graph: Graph, x: Value) -> Value:
    size = graph("Min", graph("Abs", x), _SQUARABLE)
    root = graph("Sqrt", graph("Add", graph("Mul", size, size), 1.0))
    asinh = graph("Mul", graph("Sign", x), graph("Log", graph("Add", size, root)))  # Asinh is float32 only
    return graph("Where", stage.chosen, asinh, x)


@translate.register
def _clip(stage: Clip, graph: Graph, x: Value) -> Value:
    return graph("Min", graph("Max", x, stage.low), stage.high)


@translate.register
def _dense(stage: Dense, graph: Graph, x: Value) -> Value:
    return graph(_ACTIVATIONS[stage.activation], _affine(graph, x, stage.weights, stage.bias))


@translate.register
def _radial(stage: Radial, graph: Graph, x: Value) -> Value:
    x = graph("Clip", x, -_SQUARABLE, _SQUARABLE)
    factors = np.ones(1) if stage.center_gammas is None else stage.center_gammas
    norms = np.square(stage.centers - np.median(stage.centers, axis=0)).sum(axis=1)
    by_differences = stage.kernel == "wavelet" or norms.max() * stage.gammas.max() * factors.max() > _MOST_REACH
    if by_differences:
        offsets = _column_offsets(graph, x, stage.centers)
        distances = reduce(partial(graph, "Add"), (graph("Mul", offset, offset) for offset in offsets))
    else:
        distances = _expanded_distances(graph, x, stage.centers)
    terms = []
    for gamma, weight in zip(stage.gammas, stage.weights, strict=True):
        term = graph("Mul", graph("Exp", graph("Mul", distances, -gamma * factors)), weight)
        for offset in offsets if stage.kernel == "wavelet" else ():
            term = graph("Mul", term, _wave(graph, offset, gamma))
        terms.append(term)
    return reduce(partial(graph, "Add"), terms)


@translate.register
def _expansion(stage: Expansion, graph: Graph, x: Value) -> Value:
    return _affine(graph, translate(stage.nodes, graph, x), stage.coefficients, stage.bias)


@translate.register
def _chain(stage: Chain, graph: Graph, x: Value) -> Value:
    for inner in stage.stages:
        x = translate(inner, graph, x)
    return x


@translate.register
def _sum(stage: Sum, graph: Graph, x: Value) -> Value:
    return reduce(partial(graph, "Add"), [translate(branch, graph, x) for branch in stage.branches])


@translate.register
def _products(stage: Products, graph: Graph, x: Value) -> Value:
    padded = graph("Pad", x, integers(0, 1, 0, 0), 1.0)
    factors = [graph("Gather", padded, factor.astype(np.int64), axis=1) for factor in stage.factors.T]
    return reduce(partial(graph, "Mul"), factors)


@translate.register
def _proximity(stage: Proximity, graph: Graph, x: Value) -> Value:
    distances = graph("Concat", *(_row_squares(graph, graph("Sub", x, center)) for center in stage.centers), axis=1)
    return graph("Mul", graph("Log", graph("Clip", distances, 1e-300, 1e300)), -stage.power)


@translate.register
def _mixture(stage: Mixture, graph: Graph, x: Value) -> Value:
    shares, columns = graph("Softmax", translate(stage.gate, graph, x), axis=1), translate(stage.models, graph, x)
    # Reshape cannot infer a length from no rows.
    n_outputs = graph("Div", graph("Shape", columns, start=1), graph("Shape", shares, start=1))
    outputs = graph("Reshape", columns, graph("Concat", graph("Shape", shares), n_outputs, axis=0))
    mixed = graph("ReduceSum", graph("Mul", graph("Unsqueeze", shares, integers(2)), outputs), integers(1))
    return graph("Squeeze", mixed, integers(1))
