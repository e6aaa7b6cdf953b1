"""Inputs are float64 with contiguous rows. A layer's dtype is the precision that it computes in."""

from typing import Any, Protocol, TypeAlias

import numpy as np
from numpy.typing import DTypeLike

from elmfast._types import Array

class _Scaling(Protocol):
    @property
    def shift(self) -> Array: ...
    @property
    def factor(self) -> Array: ...

class _Nodes(Protocol):
    @property
    def layer(self) -> Layer: ...

# What the rows pass through on their way into a layer, a tile at a time. No scaling may follow another.
_Before: TypeAlias = tuple[_Scaling | _Nodes, ...]

class Layer:
    @property
    def n_nodes(self) -> int: ...
    @property
    def dtype(self) -> np.dtype: ...
    def columns(
        self,
        X: Array,
        out: Array | None = None,
        *,
        shift: Array | None = None,
        row_scale: Array | None = None,
        column_scale: Array | None = None,
        lower_only: bool = False,
        before: _Before = (),
    ) -> Array:
        """(H - shift)·row_scale·column_scale. With `lower_only`, entries above the diagonal are undefined."""

    def pack_coefficients(self, coefficients: Array) -> Array:
        """Lay out (nodes, targets) coefficients for `apply`."""

    def apply(self, X: Array, packed: Array, negated_bias: Array | None = None, before: _Before = ()) -> Array:
        """H·coefficients + bias, without building H."""

    def apply_symmetric(self, centers: Array, vectors: Array) -> Array:
        """Kv for each row v, from half of the symmetric matrix K that a kernel layer makes of its own centres."""

    def back_project(self, X: Array, packed: Array, errors: Array, weights: Array | None = None) -> Array:
        """Overwrite `errors` with E = weights·(H·coefficients + errors), and return EᵀH. Each row of H is made once."""

    def largest(self, X: Array) -> Array:
        """The maximum of each row of H."""

class LeafLayers:
    """The fields of `Leaves`, packed as a layer for each leaf."""

    def __init__(self, splits: Array, nodes: Any, members: Array, coefficients: Array) -> None: ...
    def apply(self, X: Array) -> Array: ...

class LeafSolver:
    """Kernel ridge solves among each leaf's members, which are centres of the `Radial` nodes. One thread may call it.

    Its workers keep their memory from call to call, at most `most_bytes` in all.
    """

    def __init__(self, nodes: Any, members: Array, n_halo: Array, most_targets: int, most_bytes: int) -> None: ...
    def solve(
        self, leaves: Array, targets: Array, noise: Array, coefficients: Array, held_out: Array | None = None
    ) -> None:
        """Write these leaves' (leaves, members, first targets) coefficients. A row of infinite noise has no effect.

        `held_out` gets, for each of their own rows: the leave-one-out predictions of the first targets, the mean
        product of the other targets with theirs, and the variance. Without it only the nearer half of a leaf is used.
        """

class Columns:
    """A layer's columns of `inputs`, then the plain arrays', for `updates.add_columns` to make a few rows at a time."""

    n_rows: int
    width: int
    is_float32: bool  # whether the layer is

    def __init__(
        self,
        *plain: Array,
        layer: Layer | None = None,
        inputs: Array | None = None,
        before: _Before = (),
        lower: Array | None = None,
    ) -> None:
        """With the triangle `lower`, each row h of the layer's columns becomes lower⁻¹h."""

    def center(self, some_rows: range | Array, row_scale: Array | None) -> Array:
        """Return the mean of these rows. From then on each row is row_scale·[1, columns - mean]."""

def dense_layer(weights: Array, bias: Array, activation: str, dtype: DTypeLike = ...) -> Layer:
    """H = activation(X·weights + bias)."""

def radial_layer(centers: Array, kernel: Any, center_gammas: Array | None = None, dtype: DTypeLike = ...) -> Layer:
    """Hᵢⱼ = k(xᵢ, cⱼ) for a `Kernel`, with every distance to centre j multiplied by center_gammas[j]."""

def distance_layer(centers: Array) -> Layer:
    """Hᵢⱼ = -‖xᵢ-cⱼ‖²."""

def interpolate(X: Array, columns: Array, knots: Array, heights: Array) -> Array:
    """`np.interp` of each of these columns of X, between its own row of ascending knots."""

def squash(columns: Array, chosen: Array, locations: Array, knees: Array) -> tuple[Array, Array, Array]:
    """Of these rows: asinh((x - location)/knee), standardised; its slopes by the log knee; its centres and spreads."""

def join_columns(left: Array, right: Array, squashed: Array | None = None) -> Array:
    """Side by side, with asinh of the columns that are marked as `squashed`."""

def evaluate(function: str, values: Array) -> Array:
    """Apply an activation, "log", "asinh" or "decay" (exp(min(x, 0))) to contiguous float64 values, in place."""

def rescale(
    X: Array,
    shift: Array | None = None,
    column_scale: Array | None = None,
    row_scale: Array | None = None,
    out: Array | None = None,
) -> Array:
    """(X - shift)·row_scale·column_scale. X and `out` may be float32, and must not overlap."""

def neighborhoods(points: Array) -> Array:
    """(points, 32) indices: each point's nearest earlier points, then itself. It also stands in for missing ones."""

def whiten_locally(
    kernel: Layer, centers: Array, members: Array, factor: Array, n_links: int, root: Array, alpha: float
) -> tuple[Array, Array]:
    """One row of Vecchia's G for each neighbourhood, as entries at its members, and those rows of G·S·factor.

    GᵀG ≈ (S(K - FFᵀ)S + alpha·I)⁻¹, where S = diag(root), and F is `factor` without its first `n_links` columns.
    """
