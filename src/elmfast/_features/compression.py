"""The cascaded hidden space: random nodes, compressed by PCA, refilled with fresh nodes, and compressed again.

Each compression is linear, so the last one is a linear map of all the random nodes together: one `Expansion`.
"""

from functools import partial

import numpy as np

from elmfast._data.rows import Rows, row_slices
from elmfast._ext import linalg
from elmfast._features.space import Space, principal_axes
from elmfast._features.stages import Dense, Expansion, Stage, chain
from elmfast._progress import progress
from elmfast._solvers.statistics import Columns
from elmfast._types import Array


def count_nodes(n_hidden: int, n_components: int, n_compressions: int) -> int:
    return n_hidden + max(n_compressions - 1, 0) * (n_hidden - n_components)


def _layer_columns(rows: Rows, inputs: Stage, fresh: Dense, carried: Array, which: slice) -> Columns:
    return Columns(carried[which], layer=fresh.layer, inputs=inputs(rows.take(which).X))


def _compress(rows: Rows, inputs: Stage, fresh: Dense, Z: Array, n_carried: int) -> tuple[Array, Array]:
    """Overwrite Z with the leading components of [fresh nodes, Z's first columns], and return their mean and axes."""
    carried, shape = Z[:, :n_carried], (rows.n_rows, fresh.n_nodes + n_carried)
    mean, axes = principal_axes(partial(_layer_columns, rows, inputs, fresh, carried), shape, rows.weights, Z.shape[1])
    of_fresh = Expansion(fresh, axes[: fresh.n_nodes], -np.einsum("j,jk->k", mean, axes))
    for which in row_slices(*shape):
        components = of_fresh(inputs(rows.take(which).X))
        if n_carried:
            linalg.matmul(carried[which], axes[fresh.n_nodes :], components)
        Z[which, : axes.shape[1]] = components
    return mean, axes


def hidden_space(rows: Rows, inputs: Stage, nodes: Dense) -> Space:
    """The nodes themselves, with no compression."""
    Z = np.empty((rows.n_rows, min(nodes.n_nodes, rows.n_rows)))
    mean, axes = _compress(rows, inputs, nodes, Z, 0)
    return Space(chain(inputs, nodes), mean, axes, Z[:, : axes.shape[1]])


def cascaded_space(rows: Rows, inputs: Stage, nodes: Dense, n_hidden: int, n_components: int) -> Space:
    """The first layer takes `n_hidden` of the nodes, and each later one the next `n_hidden - n_components`."""
    Z = np.empty((rows.n_rows, n_components))
    coefficients, bias = np.empty((0, 0)), np.empty(0)
    for end in progress(range(n_hidden, nodes.n_nodes + 1, n_hidden - n_components), "compressions"):
        new = slice(len(coefficients), end)
        fresh = Dense(nodes.weights[:, new], nodes.bias[new], nodes.activation)
        mean, axes = _compress(rows, inputs, fresh, Z, len(bias))
        of_fresh, of_carried = axes[: fresh.n_nodes], axes[fresh.n_nodes :]
        coefficients = np.vstack([linalg.matmul(coefficients, of_carried), of_fresh]) if len(bias) else of_fresh
        bias = np.einsum("j,jk->k", bias, of_carried) - np.einsum("j,jk->k", mean, axes)
    hidden = chain(inputs, Expansion(nodes, coefficients, bias))
    return Space(hidden, np.zeros_like(bias), np.eye(len(bias)), Z[:, : len(bias)])
