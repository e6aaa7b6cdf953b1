"""Arrays are float64 with contiguous rows: columns Z, targets Y, and one weight per row, or None.

Targets have a spread of about 1: a squared error below 1e-16 counts as that much.
Moments are (models, size, size): the lower triangles of Σw·vvᵀ for v = [1, z, y].
Coefficients are (models, targets, 1 + columns), the intercept first.
"""

from elmfast._types import Array

def weighted_moments(Z: Array, Y: Array, weights: Array | None, shares: Array) -> Array:
    """Each model's moments, its rows weighted by weights·shares[:, model]."""

def alternate(
    Z: Array,
    Y: Array,
    weights: Array | None,
    moments: Array,
    fuzziness: float,
    alpha: float,
    bandwidth: float,
    max_iter: int,
    tol: float,
) -> tuple[Array, Array, list[float]]:
    """Solve and share out in turn: the last coefficients, the moments that they lead to, and each step's objective.

    A bandwidth of 0 is the squared loss. It stops when a step lowers the objective by at most the fraction `tol` > 0.
    """

def squared_errors(Z: Array, Y: Array, coefficients: Array) -> Array:
    """(rows, models), summed over the targets."""

def share_out(errors: Array, fuzziness: float) -> tuple[Array, Array]:
    """Overwrite squared errors E with the memberships u, and return them with each row's cost Σu^m·E."""

def gate_derivatives(
    Z: Array, likelihoods: Array, weights: Array | None, coefficients: Array
) -> tuple[float, Array, Array]:
    """-Σw·log Σᵢ softmax([1, z]·coefficientsᵀ)ᵢ·likelihoodsᵢ and its flat gradient.

    Third comes the lower triangle of a positive semi-definite matrix that bounds the Hessian from above.
    """

def mix(scores: Array, outputs: Array) -> Array:
    """Average each row's (models·outputs) values over the models, by the softmax of its scores."""
