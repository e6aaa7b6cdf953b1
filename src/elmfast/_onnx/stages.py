"""One translation per kind of stage, from operators that onnxruntime has in float64.

Products are Gemm, never MatMul: onnxruntime folds a scalar factor beside a MatMul into a float32 attribute.
"""

from functools import partial, reduce, singledispatch

import numpy as np

from elmfast._onnx.graph import Graph, Value, integers
from elmfast._stages.core import Chain, Dense, Expansion, Radial, Scale, Squash, Stage, Sum
from elmfast._stages.kernel import PROFILES, Term
from elmfast._stages.leaves import Leaves
from elmfast._stages.members import Ensemble
from elmfast._stages.mixture import Clip, Mixture, Products, Proximity
from elmfast._stages.ranks import Beside, Ranks
from elmfast._types import Array

_ACTIVATIONS = {"identity": "Identity", "sigmoid": "Sigmoid", "tanh": "Tanh", "relu": "Relu", "sine": "Sin"}
_SQUARABLE = 1e140
# Beyond this gamma·‖centre‖², the expanded square loses too many digits.
_MOST_REACH = 1e5


@singledispatch
def translate(stage: Stage, graph: Graph, x: Value) -> Value:
    raise NotImplementedError(f"There is no ONNX form of a {type(stage).__name__} stage.")


def _affine(graph: Graph, x: Value, weights: Array, bias: Array) -> Value:
    # Before version 1.18, onnxruntime fuses a Gemm with an activation right after it, into a float32-only operator.
    return graph("Add", graph("Gemm", x, weights), bias)


def _sum_along(graph: Graph, x: Value, axis: int) -> Value:
    return graph("Squeeze", graph("ReduceSum", x, integers(axis)), integers(axis))


def _row_squares(graph: Graph, x: Value) -> Value:
    return graph("ReduceSum", graph("Mul", x, x), integers(1))


def _offsets(graph: Graph, x: Value, centers: Array, columns: Array, members: Value | None) -> list[Value]:
    """For each of these columns, the differences from all centres, or from each row's own `members`."""
    others = (
        centers[:, k].copy() if members is None else graph("Gather", centers[:, k].copy(), members) for k in columns
    )
    return [
        graph("Sub", graph("Gather", x, integers(k), axis=1), each) for k, each in zip(columns, others, strict=True)
    ]


def _expanded_distances(graph: Graph, x: Value, centers: Array) -> Value:
    origin = np.median(centers, axis=0)
    centers, x = centers - origin, graph("Sub", x, origin)
    cross = _affine(graph, x, -2 * centers.T, np.square(centers).sum(axis=1))
    return graph("Relu", graph("Add", cross, _row_squares(graph, x)))


def _term(graph: Graph, x: Value, stage: Radial, term: Term, members: Value | None) -> Value:
    (power, frequency), centers = PROFILES[term.profile], stage.centers
    metric = np.ones(centers.shape[1]) if term.metric is None else term.metric
    is_code = np.zeros(len(metric), bool) if stage.kernel.categories is None else stage.kernel.categories
    numbers, codes = np.flatnonzero(metric * ~is_code), np.flatnonzero(metric * is_code)
    factors = np.ones(1) if stage.center_gammas is None else stage.center_gammas
    stretch = np.where(is_code, 1, metric ** (1 / power))
    x, centers = graph("Mul", x, stretch), centers * stretch
    reach = np.square(centers - np.median(centers, axis=0))[:, numbers].sum(axis=1).max() * term.gammas.max()
    offsets = []
    if members is None and power == 2 and not frequency and len(numbers) and reach * factors.max() <= _MOST_REACH:
        gaps = [_expanded_distances(graph, graph("Gather", x, integers(*numbers), axis=1), centers[:, numbers])]
    else:
        offsets = _offsets(graph, x, centers, numbers if len(numbers) or len(codes) else np.zeros(1, int), members)
        gaps = [graph("Mul", offset, offset) if power == 2 else graph("Abs", offset) for offset in offsets]
    for k, offset in zip(codes, _offsets(graph, x, centers, codes, members), strict=True):
        gaps.append(graph("Mul", graph("Sign", graph("Abs", offset)), metric[k]))
    distances, scales = reduce(partial(graph, "Add"), gaps), []
    for gamma, weight in zip(term.gammas, term.weights, strict=True):
        values = graph("Mul", graph("Exp", graph("Mul", distances, -gamma * factors)), weight)
        for offset in offsets if frequency else ():
            phase = graph("Add", graph("Mul", offset, frequency * np.sqrt(2 * gamma)), np.pi / 2)
            values = graph("Mul", values, graph("Sin", phase))  # older runtimes have no float64 Cos
        scales.append(values)
    return reduce(partial(graph, "Add"), scales)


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


def _kernel(graph: Graph, x: Value, stage: Radial, members: Value | None = None) -> Value:
    x = graph("Clip", x, -_SQUARABLE, _SQUARABLE)
    return reduce(partial(graph, "Add"), [_term(graph, x, stage, term, members) for term in stage.kernel.terms])


@translate.register
def _radial(stage: Radial, graph: Graph, x: Value) -> Value:
    return _kernel(graph, x, stage)


def _leaf_shares(graph: Graph, x: Value, splits: Array) -> Value:
    """(rows, leaves): the product, along each leaf's path, of what each split sends that way."""
    second = graph("Clip", _affine(graph, x, splits[:, :-1].T.copy(), splits[:, -1].copy()), 0.0, 1.0)
    sent = graph("Pad", graph("Concat", graph("Sub", 1.0, second), second, axis=1), integers(0, 0, 0, 1), 1.0)
    nodes, factors = np.arange(len(splits), 2 * len(splits) + 1), []
    while nodes.any():
        parents = np.maximum(nodes - 1, 0) // 2
        places = np.where(nodes, parents + len(splits) * (nodes % 2 == 0), 2 * len(splits))
        factors.append(graph("Gather", sent, integers(*places), axis=1))
        nodes = parents
    return reduce(partial(graph, "Mul"), factors)


@translate.register
def _leaves(stage: Leaves, graph: Graph, x: Value) -> Value:
    """The kernel is made only for the visits: the pairs of a row and a leaf that has a share of it."""
    shares = _leaf_shares(graph, graph("Clip", x, -_SQUARABLE, _SQUARABLE), stage.splits)
    visits = graph("NonZero", graph("Greater", shares, 0.0))
    row, leaf = (graph("Gather", visits, np.array(axis, np.int64)) for axis in (0, 1))
    values = _kernel(graph, graph("Gather", x, row), stage.nodes, graph("Gather", stage.members, leaf))
    terms = graph("Mul", graph("Unsqueeze", values, integers(2)), graph("Gather", stage.coefficients, leaf))
    shares = graph("Unsqueeze", shares, integers(2))
    zeros = graph("Mul", shares, np.zeros(stage.coefficients.shape[2]))
    outputs = graph("ScatterND", zeros, graph("Transpose", visits), _sum_along(graph, terms, 1))
    return _sum_along(graph, graph("Mul", outputs, shares), 1)


@translate.register
def _ranks(stage: Ranks, graph: Graph, x: Value) -> Value:
    """A broken line is a sum of ramps."""
    low, high = stage.knots[:, :-1].copy(), stage.knots[:, 1:].copy()
    slopes = np.divide(np.diff(stage.heights), high - low, out=np.zeros(low.shape), where=high > low)
    x = graph("Unsqueeze", graph("Gather", x, integers(*stage.columns), axis=1), integers(2))
    ramps = graph("Mul", graph("Sub", graph("Min", graph("Max", x, low), high), low), slopes)
    return graph("Add", _sum_along(graph, ramps, 2), stage.heights[:, 0].copy())


@translate.register
def _beside(stage: Beside, graph: Graph, x: Value) -> Value:
    return graph("Concat", translate(stage.left, graph, x), translate(stage.right, graph, x), axis=1)


@translate.register
def _ensemble(stage: Ensemble, graph: Graph, x: Value) -> Value:
    last = np.diff(stage.starts) - 1.0
    positions = graph("Min", graph("Max", translate(stage.positions, graph, x), 0.0), last)
    knots = graph("Cast", positions, to=graph.onnx.TensorProto.INT64)
    parts = graph(
        "Unsqueeze", graph("Sub", positions, graph("Cast", knots, to=graph.onnx.TensorProto.DOUBLE)), integers(2)
    )
    rows, outputs = graph("Add", knots, stage.starts[:-1].astype(np.int64)), []
    for table, *layers in zip(stage.tables, *stage.layers, strict=True):
        rises = graph("Gather", np.diff(table, axis=0, append=0), rows)
        codes = graph("Add", graph("Gather", table, rows), graph("Mul", parts, rises))
        x = graph("Reshape", codes, integers(-1, len(layers[0]) - 1))
        for layer in layers[:-1]:
            # x·sigmoid(x) by way of tanh: onnxruntime fuses the plain form into a float32-only operator.
            half = _affine(graph, x, layer[:-1] / 2, layer[-1] / 2)
            x = graph("Add", half, graph("Mul", half, graph("Tanh", half)))
        outputs.append(_affine(graph, x, layers[-1][:-1], layers[-1][-1]))
    return reduce(partial(graph, "Add"), outputs)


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
