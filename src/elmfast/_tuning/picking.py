"""Pick, from many random candidates, the few nodes that explain what a random layer has left.

A layer whose nodes take every input at one gentle scale is slow to follow a step, a kink or a product of two inputs.
The candidates are steep, and take one input, a few, or a direction in which the fit so far changes. Each passes its
midpoint at a training row.

With ridge residuals r, and c⊥ the part of a candidate's column c that the layer cannot make, the candidate would lower
the squared error by (cᵀr)²/‖c⊥‖². The best is taken, and the others are made orthogonal to it: forward selection. A
gain counts in units of the noise where c⊥ lies, so that one odd row earns no node. The k-th of K candidates must gain
about 2·log(K/k), which is what the k-th best of K useless ones would.
"""

from typing import NamedTuple

import numpy as np

from elmfast._data.rows import Block
from elmfast._ext import linalg
from elmfast._solvers.factor import add_to_diagonal, factor_ridged
from elmfast._stages.core import Dense
from elmfast._tuning.ridge import candidate_alphas
from elmfast._types import Array

SATURATING = ("sigmoid", "tanh")  # a steep node of any other activation would be wild beyond the rows
_CANDIDATES, _SHORTLIST, _MOST_PICKS = 512, 128, 48  # in each round
_MOST_ROUNDS = 4
_WORTH_A_ROUND = 0.05  # the share of the squared error that the last one must have taken
_MARGIN = 2.0  # over chance, in variances of the noise
_FEWEST_ROWS = 100
_LEAST_SLACK = 0.6  # the residuals of a layer that nearly interpolates say too little of the noise


class _Kind(NamedTuple):
    share: float  # of the candidates
    counts: tuple[int, ...]  # of inputs. None at all is a direction of the fit
    steepness: tuple[float, float]  # the range of the pre-activation's deviation


_KINDS = (_Kind(1 / 4, (1,), (2, 60)), _Kind(1 / 2, (2, 2, 3, 4), (1.5, 12)), _Kind(1 / 4, (), (1, 8)))


def _sparse_directions(spreads: Array, counts: Array, rng: np.random.Generator) -> Array:
    """An input's spread is its weight, and so its chance to be drawn."""
    weights, varied = np.zeros((len(spreads), len(counts))), np.flatnonzero(spreads)
    chances = np.cumsum(spreads[varied]) / spreads.sum()
    for place in range(counts.max()):
        nodes = np.flatnonzero(counts > place)
        inputs = varied[chances[:-1].searchsorted(rng.random(len(nodes)))]
        weights[inputs, nodes] = rng.standard_normal(len(nodes)) / spreads[inputs]
    return weights


def _slopes(U: Array, nodes: Dense, coefficients: Array, count: int, rng: np.random.Generator) -> Array:
    """Random sums of the fit's gradients at two rows, up to a factor."""
    H = nodes(U[rng.integers(len(U), size=2 * count)])
    gains = (H * (1 - H) if nodes.activation == "sigmoid" else 1 - H * H) * rng.standard_normal((len(H), 1))
    gradients = nodes.weights @ (gains * coefficients[rng.integers(len(coefficients), size=len(H))]).T
    return gradients[:, ::2] + gradients[:, 1::2]


def _candidates(U: Array, spreads: Array, nodes: Dense, coefficients: Array, rng: np.random.Generator) -> Array:
    """Their weights, over a row of their biases."""
    parts, some = [], U[:: -(-len(U) // 256)]
    for share, counts, (gentlest, steepest) in _KINDS:
        count = round(share * _CANDIDATES)
        if counts:
            weights = _sparse_directions(spreads, np.resize(np.array(counts), count), rng)
            sizes = np.sqrt(spreads**2 @ weights**2)
        else:
            weights = _slopes(U, nodes, coefficients, count, rng) * (spreads > 0)[:, None]
            sizes = np.maximum((some @ weights).std(axis=0), np.sqrt(spreads**2 @ weights**2) / 10)
        parts.append(
            weights * np.exp(rng.uniform(np.log(gentlest), np.log(steepest), count)) / np.where(sizes > 0, sizes, 1)
        )
    weights = np.hstack(parts)
    return np.vstack([weights, -np.einsum("ij,ji->i", U[rng.integers(len(U), size=weights.shape[1])], weights)])


def _select(C: Array, Q: Array, R: Array, slack: Array, alpha: float) -> tuple[list[int], float]:
    """The columns of C to add, and the share of the squared error that they take.

    QQᵀ is the layer's hat matrix, `slack` is 1 less its diagonal, and each column of R has unit length.
    """
    inside, squares = linalg.matmul(Q.T, C), np.einsum("ij,ij->j", C, C)
    least = alpha + 1e-4 * squares + 1e-6  # float32 cannot resolve less
    free = np.maximum(squares - np.einsum("ij,ij->j", inside, inside), 0) + least
    products = (R.T @ C).astype(np.float64)
    short = np.argsort(-np.square(products).max(axis=0) / free, kind="stable")[:_SHORTLIST]
    C, products, least = C.take(short, axis=1), products[:, short], least[short]
    outside = linalg.matmul(Q, inside.take(short, axis=1), C.copy(), -1)
    schur = add_to_diagonal(linalg.matmul(C.T, outside).astype(np.float64), least)
    outside *= outside
    variances = np.square(R.T) / slack
    noise = np.maximum(variances @ outside / (outside.sum(axis=0) + least), 1 / slack.sum())
    picks: list[int] = []
    gained = 0.0
    while len(picks) < _MOST_PICKS:
        free = np.maximum(schur.diagonal(), least)
        gains = (np.square(products) / noise).max(axis=0) / free
        best = int(gains.argmax())
        if not gains[best] > 2 * np.log(_CANDIDATES * len(products) / (len(picks) + 1)) + _MARGIN:
            break
        picks.append(best)
        gained += float(np.square(products[:, best]).mean() / free[best])
        shares = schur[best] / free[best]
        products -= products[:, best, None] * shares
        schur -= schur[best, :, None] * shares
    return short[picks].tolist(), gained


def as_layer(table: Array, activation: str, dtype: str = "float64") -> Dense:
    return Dense(np.ascontiguousarray(table[:-1]), table[-1].copy(), activation, dtype)


def pick_nodes(block: Block, nodes: Dense, alpha: float, fit_intercept: bool, rng: np.random.Generator) -> Array | None:
    """(inputs + 1, picked): weights, then biases. The block holds the nodes' inputs, and `alpha` is their ridge."""
    U, Y, weights = block
    spreads = U.std(axis=0) * (np.ptp(U, axis=0) > 0)
    if len(U) < _FEWEST_ROWS or not spreads.any():
        return None
    unit = 1.0 if weights is None else weights.mean()
    if alpha < candidate_alphas(unit * len(U), nodes.dtype)[-1]:  # the rounding of steep nodes would drown that ridge
        return None
    shares = np.full(len(U), 1 / len(U)) if weights is None else weights / weights.sum()

    def centered(columns: Array) -> Array:
        if fit_intercept:
            columns -= shares.astype(columns.dtype) @ columns
        if weights is not None:
            columns *= np.sqrt(weights / unit, dtype=columns.dtype)[:, None]
        return columns

    table, Y = np.vstack([nodes.weights, nodes.bias]), centered(Y.copy())
    Y /= np.abs(Y).max(axis=0) + 1e-300
    for _ in range(_MOST_ROUNDS):
        layer = as_layer(table, nodes.activation)
        H = centered(layer(U))
        factor = factor_ridged(linalg.syrk(H.T).copy, alpha / unit)
        coefficients = factor.solve(Y.T @ H)
        R = Y - H @ coefficients.T
        R /= np.linalg.norm(R, axis=0) + 1e-9
        Q = factor.whiten(H).astype("f4")
        slack = np.maximum(1 - np.einsum("ij,ij->i", Q, Q), 1e-3)
        if slack.mean() < _LEAST_SLACK:
            break
        candidates = _candidates(U, spreads, layer, coefficients, rng)
        C = as_layer(candidates, nodes.activation, "float32").layer.columns(U, np.empty((len(U), _CANDIDATES), "f4"))
        picks, gained = _select(centered(C), Q, R.astype("f4"), slack, alpha / unit)
        table = np.hstack([table, candidates[:, picks]])
        if gained < _WORTH_A_ROUND:
            break
    return table[:, nodes.n_nodes :] if table.shape[1] > nodes.n_nodes else None
