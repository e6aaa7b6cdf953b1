"""Pick, from many random candidates, the few nodes that explain what a random layer has left.

A layer whose nodes take every input at one gentle scale is slow to follow a step, a kink or a product of two inputs.
The candidates are steep, and take one input, a few, or a direction in which the fit so far changes. Each passes its
midpoint at a training row.

With ridge residuals r, and c⊥ the part of a candidate's column c that the layer cannot make, the candidate would lower
the squared error by (cᵀr)²/‖c⊥‖². The best is taken, and the others are made orthogonal to it: forward selection. A
gain counts in units of the noise where c⊥ lies, so that one odd row earns no node. The k-th of K candidates must gain
about 2·log(K/k), which is what the k-th best of K useless ones would.
"""

from typing import Any

import numpy as np

from elmfast._data.blocks import Block, unless_even
from elmfast._ext import linalg
from elmfast._ext.layers import rescale
from elmfast._numbers import LOOSE_TIE, TIE, TINY, TRACE
from elmfast._solvers.factor import add_to_diagonal, factor_ridged, row_squares
from elmfast._stages.core import Dense
from elmfast._types import Array

SATURATING = ("sigmoid", "tanh")  # a steep node of any other activation would be wild beyond the rows
_CANDIDATES, _SHORTLIST, _MOST_PICKS = 512, 128, 48  # in each round
_MOST_ROUNDS = 4
_WORTH_A_ROUND = 0.05  # the share of the squared error that the last one must have taken
_FEWEST_ROWS = 100
_LEAST_RIDGE = 1e-11  # per row. The rounding errors of steep nodes would drown a smaller one
_LEAST_SLACK = 0.6  # the residuals of a layer that nearly interpolates say too little of the noise
_STEEPEST = 60.0  # the deviation of a pre-activation that takes one input


def _candidates(U: Array, spreads: Array, nodes: Dense, coefficients: Array, rng: np.random.Generator) -> Array:
    """Their weights, over a row of their biases. The fit so far has these nodes and coefficients."""
    counts = np.resize((1, 1, 2, 2, 3, 4, 0, 0), _CANDIDATES)  # of inputs; 0 stands for a direction of the fit
    # A direction of the fit is a random sum of its gradients at two rows.
    H = nodes(U[rng.integers(len(U), size=2 * _CANDIDATES)])
    gains = (1 - H) * (H + (nodes.activation == "tanh")) * coefficients[rng.integers(len(coefficients), size=len(H))]
    weights = nodes.weights @ (gains * rng.standard_normal((len(H), 1))).reshape(2, _CANDIDATES, -1).sum(axis=0).T
    # An input's spread is its weight, and so its chance to be drawn. A stuck one has none, and changes no draw.
    used = spreads[spreads > 0, None]
    turns = np.argsort(np.argsort(rng.exponential(size=(len(used), _CANDIDATES)) / used, axis=0), axis=0)
    weights[spreads > 0] = np.where(
        counts, (turns < counts) * rng.standard_normal(turns.shape) / used, weights[spreads > 0]
    )
    steepness = 2 * (_STEEPEST / 2 / np.where(counts == 1, 1, 5)) ** rng.random(_CANDIDATES)
    weights *= steepness / (np.sqrt(spreads**2 @ weights**2) + TINY)
    return np.vstack([weights, -np.einsum("ij,ji->i", U[rng.integers(len(U), size=_CANDIDATES)], weights)])


def _select(C: Array, Q: Array, R: Array, slack: Array, alpha: float) -> tuple[list[int], float]:
    """The columns of C to add, and the share of the squared error that they take.

    QQᵀ is the layer's hat matrix, `slack` is 1 less its diagonal, and each column of R has unit length.
    """
    inside, squares = linalg.matmul(Q.T, C), np.einsum("ij,ij->j", C, C)
    least = alpha + 1e-4 * squares + LOOSE_TIE  # float32 cannot resolve less
    free = np.maximum(squares - np.einsum("ij,ij->j", inside, inside), 0) + least
    products = (R.T @ C).astype(np.float64)
    short = np.argsort(-np.square(products).max(axis=0) / free, kind="stable")[:_SHORTLIST]
    C, products, least = C.take(short, axis=1), products[:, short], least[short]
    outside = linalg.matmul(Q, inside.take(short, axis=1), C.copy(), -1)
    schur = add_to_diagonal(linalg.matmul(C.T, outside).astype(np.float64), least)
    outside *= outside
    noise = np.maximum(np.square(R.T) / slack @ outside / (outside.sum(axis=0) + least), 1 / slack.sum())
    picks: list[int] = []
    gained = 0.0
    while len(picks) < _MOST_PICKS:
        free = np.maximum(schur.diagonal(), least)
        gains = (np.square(products) / noise).max(axis=0) / free
        best = int(gains.argmax())
        if not gains[best] > 2 * (1 + np.log(_CANDIDATES * len(products) / (len(picks) + 1))):
            break
        picks.append(best)
        gained += float(np.square(products[:, best]).mean() / free[best])
        most = np.sqrt(free / free[best])  # Only rounding breaks this bound, and then the errors would grow.
        shares = np.clip(schur[best] / free[best], -most, most)
        products -= products[:, best, None] * shares
        schur -= free[best] * shares[:, None] * shares
    return short[picks].tolist(), gained


def pick_nodes(block: Block, nodes: Dense, alpha: float, fit_intercept: bool, rng: np.random.Generator) -> Array | None:
    """(inputs + 1, picked): weights, then biases. The block holds the nodes' inputs, and `alpha` is their ridge."""
    U, Y, weights = block
    spreads, alpha = U.std(axis=0) * (np.ptp(U, axis=0) > 0), alpha / weights.mean()
    if len(U) < _FEWEST_ROWS or not spreads.any() or alpha < _LEAST_RIDGE * len(U):
        return None
    shares, root = fit_intercept * weights / weights.sum(), unless_even(np.sqrt(weights / weights.mean()))

    def as_nodes(table: Array, dtype: Any = "float64") -> Dense:
        return Dense(np.ascontiguousarray(table[:-1]), table[-1].copy(), nodes.activation, dtype)

    def columns_of(nodes: Dense) -> Array:
        columns = nodes.layer.columns(U, np.empty((len(U), nodes.n_nodes), dtype := nodes.dtype))
        return rescale(columns, (shares.astype(dtype) @ columns).astype(float), None, root, np.empty_like(columns))

    table, Y = np.vstack([nodes.weights, nodes.bias]), rescale(Y, shares @ Y, None, root)
    Y /= np.abs(Y).max(axis=0) + TINY
    for _ in range(_MOST_ROUNDS):
        H = columns_of(so_far := as_nodes(table))
        factor = factor_ridged(linalg.syrk(H.T).copy, alpha)
        coefficients = factor.solve(Y.T @ H)
        R = Y - H @ coefficients.T
        R /= np.linalg.norm(R, axis=0) + TIE
        Q = factor.whiten(H).astype("f4")
        slack = np.maximum(1 - row_squares(Q), TRACE)
        if slack.mean() < _LEAST_SLACK:
            break
        candidates = _candidates(U, spreads, so_far, coefficients, rng)
        picks, gained = _select(columns_of(as_nodes(candidates, "float32")), Q, R.astype("f4"), slack, alpha)
        table = np.hstack([table, candidates[:, picks]])
        if gained < _WORTH_A_ROUND:
            break
    return table[:, nodes.n_nodes :] if table.shape[1] > nodes.n_nodes else None
