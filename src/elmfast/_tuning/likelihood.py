"""The marginal likelihood of one patch of rows under a Gaussian process, with its gradient and curvature.

The covariance is A = Σ_r amplitudes[r]·exp(-ratios[r]·‖v - v'‖²) + linear·uuᵀ + I, in units of the noise.
P is A⁻¹ with the intercept projected out, and a = Py. For a parameter with derivative Ȧ, the gradient needs
tr(PȦ) and aᵀȦa, and the average information (Ȧa)ᵀP(Ȧ'a) stands in for the Hessian at almost no further cost.
"""

from typing import NamedTuple

import numpy as np

from elmfast._ext import linalg
from elmfast._ext.evidence import ROW_PADDING, differentiate_kernel
from elmfast._ext.layers import radial_layer
from elmfast._types import Array, Indices

_STRIP_ROWS = 96
# A rejected row stays in the matrix, with this much noise, so that it still gets a leave-one-out prediction.
_REJECTED_NOISE = 1e12


class Covariance(NamedTuple):
    """Over all rows of the sample."""

    curved: Array  # v: (rows, inputs), squashed and weighed
    straight: Array | None  # u
    ratios: Array
    amplitudes: Array
    linear: float
    bent: Indices  # the inputs whose knee is learned
    bends: Array  # (rows, bent): dv/d log knee
    metric_is_learned: bool  # one weight per input, or else one for all


class Terms(NamedTuple):
    """Parameters in order: log metric, log knees, log amplitudes, log linear."""

    log_determinant: float
    misfit: Array  # (targets,) yᵀPy
    traces: Array  # (parameters,) tr(PȦ)
    slopes: Array  # (targets, parameters) aᵀȦa
    information: Array  # (targets, parameters, parameters)
    predictions: Array  # (rows, targets), leave-one-out
    variance: Array  # (rows,) of the predictions' errors

    @classmethod
    def joined(cls, patches: list["Terms"]) -> "Terms":
        *summed, predictions, variances = zip(*patches, strict=True)
        return cls._make([*map(sum, summed), np.concatenate(predictions), np.concatenate(variances)])


def _precision(cov: Covariance, rows: slice, noise: Array, fit_intercept: bool) -> tuple[Array, float] | None:
    """P in padded rows, and the log determinant. None if A is numerically singular."""
    n, v = len(noise), cov.curved[rows]
    padded = np.empty((n, -(-n // ROW_PADDING) * ROW_PADDING + 8))[:, :-8]  # an odd stride spreads over the cache
    padded[:, n:] = 0
    A = radial_layer(v, "gaussian", cov.ratios, cov.amplitudes).columns(v, padded[:, :n], lower_only=True)
    if cov.straight is not None:
        linalg.syrk(cov.straight[rows], A, cov.linear)
    np.einsum("ii->i", A)[:] += noise
    if not linalg.cholesky(A):
        return None
    log_determinant = 2 * np.log(A.diagonal()).sum() - np.log(noise).sum()
    if fit_intercept:
        ones = linalg.solve_rows(A, linalg.solve_rows(A, np.ones((1, n))), transposed=True)
        linalg.syrk(ones.T, linalg.invert_from_cholesky(A), -1 / ones.sum())
        log_determinant += np.log(ones.sum())
    else:
        linalg.invert_from_cholesky(A)
    linalg.mirror(A)
    return padded, log_determinant


def _kernel_products(cov: Covariance, v: Array, P: Array, duals: Array, probes: Array) -> tuple[Array, Array, Array]:
    """With D = dK/dz: (P∘D)[1, v], D·probes, and the per-scale sums. Only a strip of D exists at a time."""
    n, distances = len(v), radial_layer(v, "distance")
    padded_duals = np.zeros((duals.shape[1], P.shape[1]))
    padded_duals[:, :n] = duals.T
    ones_and_v, strip = np.column_stack([np.ones(n), v]), np.zeros((min(n, _STRIP_ROWS), P.shape[1]))
    parts = []
    for start in range(0, n, _STRIP_ROWS):
        which = slice(start, start + _STRIP_ROWS)
        slope = strip[: len(v[which])]
        slope[:, n:] = 0
        distances.columns(v[which], slope[:, :n])
        weighted, sums = differentiate_kernel(slope, P[which], padded_duals, cov.ratios, cov.amplitudes)
        parts.append((linalg.matmul(weighted[:, :n], ones_and_v), linalg.matmul(slope[:, :n], probes), sums))
    weighted_v, slope_probes, sums = map(np.concatenate, zip(*parts, strict=True))
    return weighted_v, slope_probes, sums


def _derivatives(cov: Covariance, rows: slice, padded: Array, duals: Array) -> tuple[Array, Array]:
    """tr(PȦ) as (parameters,), and Ȧa as (rows, targets, parameters).

    Moving input k along b changes K by -2D∘(vᵢ-vⱼ)(bᵢ-bⱼ), whose products expand into matrix products with D.
    """
    v, bends = cov.curved[rows], cov.bends[rows]
    v = v - v.mean(axis=0)
    n, d = v.shape
    moved = np.concatenate([np.arange(d), cov.bent])
    along = np.hstack([v / 2, bends])
    cross = v[:, moved] * along
    factors = np.hstack([np.ones((n, 1)), along, cross])
    probes = (duals[:, :, None] * factors[:, None, :]).reshape(n, -1)
    weighted_v, slope_probes, sums = _kernel_products(cov, v, padded, duals, probes)
    plain, of_along, of_cross = np.split(slope_probes.reshape(n, duals.shape[1], -1), [1, 1 + len(moved)], axis=2)
    traces = -4 * (weighted_v[:, 0] @ cross - np.einsum("ik,ik->k", along, weighted_v[:, 1:][:, moved]))
    pulls = cross[:, None] * plain - v[:, None, moved] * of_along - 2 * along[:, None] * of_along[..., moved] + of_cross
    pulls *= -2
    if not cov.metric_is_learned:
        traces = np.concatenate([[traces[:d].sum()], traces[d:]])
        pulls = np.concatenate([pulls[..., :d].sum(axis=2, keepdims=True), pulls[..., d:]], axis=2)
    all_traces = [traces, sums[:, :, 0].sum(axis=0) * cov.amplitudes]
    all_pulls = [pulls, sums[:, :, 1:].transpose(0, 2, 1) * cov.amplitudes]
    if cov.straight is not None:
        u = cov.straight[rows]
        all_traces.append(np.array([cov.linear * np.vdot(u, linalg.matmul(padded[:, :n], u))]))
        all_pulls.append(cov.linear * (u @ (u.T @ duals))[:, :, None])
    return np.concatenate(all_traces), np.concatenate(all_pulls, axis=2)


def patch_terms(cov: Covariance, Y: Array, accepted: Array, fit_intercept: bool, rows: slice) -> Terms | None:
    """Y is 0 in the rows that are not accepted."""
    Y, n = Y[rows], rows.stop - rows.start
    noise = np.where(accepted[rows], 1.0, _REJECTED_NOISE)
    if (inverted := _precision(cov, rows, noise, fit_intercept)) is None:
        return None
    padded, log_determinant = inverted
    P = padded[:, :n]
    duals = linalg.matmul(P, Y)
    traces, pulls = _derivatives(cov, rows, padded, duals)
    whitened = linalg.matmul(P, pulls.reshape(n, -1)).reshape(pulls.shape)
    information = pulls.transpose(1, 2, 0) @ whitened.transpose(1, 0, 2)
    precision = np.maximum(P.diagonal(), 1e-6 / _REJECTED_NOISE)
    return Terms(
        log_determinant,
        np.einsum("it,it->t", Y, duals),
        traces,
        np.einsum("it,itp->tp", duals, pulls),
        information,
        Y - duals / precision[:, None],
        1 + np.maximum(1 / precision - noise, 0),
    )
