"""One translation per kind of stage, from operators that onnxruntime has in float64.

Products are Gemm, never MatMul: onnxruntime folds a scalar factor beside a MatMul into a float32 attribute.
"""

from functools import reduce, singledispatch
from operator import add, mul
from typing import Any

import numpy as np

from elmfast._numbers import HUGE, TINY, TINY_ROOT
from elmfast._onnx.graph import Value
from elmfast._stages.core import Bound, Chain, Clip, Dense, Expansion, Radial, Scale, Squash, Stage, Sum
from elmfast._stages.kernel import PROFILES, Term
from elmfast._stages.leaves import Leaves
from elmfast._stages.members import Ensemble
from elmfast._stages.mixture import Mixture, Products, Proximity
from elmfast._stages.partners import Inside, Partnered
from elmfast._stages.ranks import Beside, Ranks
from elmfast._stages.trees import Trees
from elmfast._stages.warp import LOWER_SLOPE, Exponential
from elmfast._types import Array

_ACTIVATIONS = {"identity": "Identity", "sigmoid": "Sigmoid", "tanh": "Tanh", "relu": "Relu", "sine": "Sin"}
# Beyond this gamma·‖centre‖², the expanded square loses too many digits.
_MOST_REACH = 1e5


@singledispatch
def translate(stage: Stage, x: Value) -> Value:
    raise NotImplementedError(f"There is no ONNX form of a {type(stage).__name__} stage.")


def _affine(x: Value, weights: Array, bias: Array) -> Value:
    # Before version 1.18, onnxruntime fuses a Gemm with an activation right after it, into a float32-only operator.
    return x.Gemm(weights) + bias


def _row_squares(x: Value) -> Value:
    return (x * x).ReduceSum([1])


def _expanded_distances(x: Value, centers: Array) -> Value:
    """Squared, by one matrix product."""
    return (_affine(x, -2 * centers.T, np.square(centers).sum(axis=1)) + _row_squares(x)).Relu()


def _term(x: Value, stage: Radial, term: Term, members: Value | None) -> Value:
    """With all the centres, or with each row's own `members`."""
    (power, frequency), n_columns = PROFILES[term.profile], stage.centers.shape[1]
    metric = np.ones(n_columns) if term.metric is None else term.metric
    is_code = np.zeros(n_columns, bool) if stage.kernel.categories is None else stage.kernel.categories
    numbers, codes = np.flatnonzero(metric * ~is_code), np.flatnonzero(metric * is_code)
    factors = np.ones(1) if stage.center_gammas is None else stage.center_gammas
    origin, stretch = np.median(stage.centers, axis=0), np.where(is_code, 1, metric ** (1 / power))
    x, centers = (x - origin) * stretch, (stage.centers - origin) * stretch
    reach = np.square(centers[:, numbers]).sum(axis=1).max() * term.gammas.max() * factors.max()

    def offset_in(column: Any) -> Value:
        return x.columns([column]) - (members.rows_of(centers[:, column]) if members else centers[:, column])

    offsets = []
    if members is None and term.profile == "gaussian" and len(numbers) and reach <= _MOST_REACH:
        gaps = [_expanded_distances(x.columns(numbers), centers[:, numbers])]
    else:
        offsets = list(map(offset_in, numbers if metric.any() else [0]))
        gaps = [offset * offset if power == 2 else offset.Abs() for offset in offsets]
    distances, scales = reduce(add, gaps + [offset_in(k).Abs().Sign() * metric[k] for k in codes]), []
    for gamma, weight in zip(term.gammas, term.weights, strict=True):
        # Older runtimes have no float64 Cos.
        waves = ((offset * (frequency * np.sqrt(2 * gamma)) + np.pi / 2).Sin() for offset in offsets if frequency)
        scales.append(reduce(mul, waves, (distances * (-gamma * factors)).Exp() * weight))
    return reduce(add, scales)


@translate.register
def _radial(stage: Radial, x: Value, members: Value | None = None) -> Value:
    x = x.Clip(-HUGE, HUGE)
    return reduce(add, (_term(x, stage, term, members) for term in stage.kernel.terms))


@translate.register
def _scale(stage: Scale, x: Value) -> Value:
    return (x - stage.shift) * stage.factor


@translate.register
def _squash(stage: Squash, x: Value) -> Value:
    size = x.Abs().Min(1 / TINY_ROOT)
    asinh = x.Sign() * (size + (size * size + 1.0).Sqrt()).Log()  # Asinh is float32 only
    return x.graph.node("Where", stage.chosen, asinh, x)


@translate.register
def _clip(stage: Clip, x: Value) -> Value:
    return x.Max(stage.low).Min(stage.high)


@translate.register
def _bound(stage: Bound, x: Value) -> Value:
    clipped = _clip(stage, x)
    return (x - clipped).Abs().Greater(stage.reach).Where(stage.fill, clipped)


@translate.register
def _trees(stage: Trees, x: Value) -> Value:
    values, (n_trees, n_leaves, n_outputs) = x.columns(stage.columns), stage.leaves.shape
    answers = values.Greater(stage.bounds[..., 0]).And(values.LessOrEqual(stage.bounds[..., 1])).astype(float)
    leaves = (answers * 2.0 ** np.arange(stage.columns.shape[1])[::-1]).sum(2).astype(np.int64)
    return (leaves + n_leaves * np.arange(n_trees)).rows_of(stage.leaves.reshape(-1, n_outputs)).sum(1)


@translate.register
def _inside(stage: Inside, x: Value) -> Value:
    return _affine((x - _clip(stage.limits, x)).Abs(), -stage.slopes, np.ones(stage.slopes.shape[1])).Max(0.0)


@translate.register
def _partnered(stage: Partnered, x: Value) -> Value:
    own, partner = translate(stage.own, x), stage.partner
    steps = (translate(partner.model, x) - own) * float(partner.share)
    return own + (steps if partner.gate is None else steps * translate(partner.gate, x))


@translate.register
def _dense(stage: Dense, x: Value) -> Value:
    return x.graph.node(_ACTIVATIONS[stage.activation], _affine(x, stage.weights, stage.bias))


@translate.register
def _exponential(stage: Exponential, x: Value) -> Value:
    within = x.Clip(0.0, stage.top)
    root, beyond = within.Div(2.0).Exp(), x - within
    return root * (root + beyond.Max(beyond * LOWER_SLOPE))


def _leaf_shares(x: Value, splits: Array) -> Value:
    """(rows, leaves): the product, along each leaf's path, of what each split sends that way."""
    second = _affine(x, splits[:, :-1].T, splits[:, -1]).Clip(0.0, 1.0)
    sent = (second.Neg() + 1.0).beside(second).Pad([0, 0, 0, 1], 1.0)
    nodes, factors = np.arange(len(splits), 2 * len(splits) + 1), []
    while nodes.any():
        parents = np.maximum(nodes - 1, 0) // 2
        factors.append(sent.columns(np.where(nodes, parents + len(splits) * (nodes % 2 == 0), -1)))
        nodes = parents
    return reduce(mul, factors)


@translate.register
def _leaves(stage: Leaves, x: Value) -> Value:
    """The kernel is made only for the visits: the pairs of a row and a leaf that has a share of it."""
    shares = _leaf_shares(x.Clip(-HUGE, HUGE), stage.splits)
    visits = shares.Greater(0.0).NonZero()
    row, leaf, shares = visits.Gather(0), visits.Gather(1), shares.Unsqueeze([2])
    terms = _radial(stage.nodes, x.Gather(row), leaf.rows_of(stage.members)).Unsqueeze([2])
    zeros = shares * np.zeros(stage.coefficients.shape[2])
    return (zeros.ScatterND(visits.Transpose(), (terms * leaf.rows_of(stage.coefficients)).sum(1)) * shares).sum(1)


@translate.register
def _ranks(stage: Ranks, x: Value) -> Value:
    """A broken line is a sum of ramps."""
    low, high = stage.knots[:, :-1], stage.knots[:, 1:]
    slopes = np.diff(stage.heights) / np.where(high > low, high - low, np.inf)
    return ((x.columns(stage.columns).Unsqueeze([2]).Max(low).Min(high) - low) * slopes).sum(2) + stage.heights[:, 0]


@translate.register
def _beside(stage: Beside, x: Value) -> Value:
    return translate(stage.left, x).beside(translate(stage.right, x))


@translate.register
def _ensemble(stage: Ensemble, x: Value) -> Value:
    positions = translate(stage.positions, x).Max(0.0).Min(np.diff(stage.starts) - 1.0)
    knots = positions.astype(np.int64)
    parts, rows, outputs = (positions - knots.astype(float)).Unsqueeze([2]), knots + stage.starts[:-1], []
    for table, *layers, last in zip(stage.tables, *stage.layers, strict=True):
        codes = rows.rows_of(table) + parts * rows.rows_of(np.diff(table, axis=0, append=0))
        x = codes.Reshape([-1, len(layers[0]) - 1])
        for layer in layers:
            # x·sigmoid(x) by way of tanh: onnxruntime fuses the plain form into a float32-only operator.
            half = _affine(x, layer[:-1] / 2, layer[-1] / 2)
            x = half + half * half.Tanh()
        outputs.append(_affine(x, last[:-1], last[-1]))
    return reduce(add, outputs)


@translate.register
def _expansion(stage: Expansion, x: Value) -> Value:
    return _affine(translate(stage.nodes, x), stage.coefficients, stage.bias)


@translate.register
def _chain(stage: Chain, x: Value) -> Value:
    for inner in stage.stages:
        x = translate(inner, x)
    return x


@translate.register
def _sum(stage: Sum, x: Value) -> Value:
    return reduce(add, (translate(branch, x) for branch in stage.branches))


@translate.register
def _products(stage: Products, x: Value) -> Value:
    return reduce(mul, map(x.Pad([0, 1, 0, 0], 1.0).columns, stage.factors.T))


@translate.register
def _proximity(stage: Proximity, x: Value) -> Value:
    distances = Value.beside(*(_row_squares(x - center) for center in stage.centers))
    return distances.Clip(TINY, 1 / TINY).Log() * -stage.power


@translate.register
def _mixture(stage: Mixture, x: Value) -> Value:
    shares, columns = translate(stage.gate, x).Softmax(axis=1), translate(stage.models, x)
    # Reshape cannot infer a length from no rows.
    shape = shares.Shape().Concat(columns.Shape(start=1).Div(shares.Shape(start=1)), axis=0)
    return (shares.Unsqueeze([2]) * columns.Reshape(shape)).sum(1)
