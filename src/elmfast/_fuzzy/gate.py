"""The learned gate: a softmax of the inputs that says which model a new row belongs to.

It maximises Σ log Σᵢ gᵢ(x)·Lᵢ, where Lᵢ is the likelihood of the row's residual under model i, as the gate of a
mixture of experts does (Jacobs and others, 1991). A row that suits two models equally then has no say; as a target for
plain logistic regression it would blur the border. Newton's method finds the maximum, and its last Hessian gives
Laplace's approximation of the marginal likelihood, which chooses the ridge.
"""

from typing import NamedTuple

import numpy as np

from elmfast._data.summary import Summary
from elmfast._ext import linalg
from elmfast._ext.fuzzy import gate_derivatives, share_out
from elmfast._fuzzy.loop import ROUNDING
from elmfast._fuzzy.polynomial import monomials
from elmfast._fuzzy.space import followed_by, principal_axes, within_reach
from elmfast._stages.core import Dense, Stage, chain
from elmfast._stages.inputs import standard_scale
from elmfast._stages.mixture import Products
from elmfast._types import Array

_STUDENT_FREEDOM = 4
_MOST_COLUMNS = 128
_MOST_INPUTS_TO_CROSS = 8
_RIDGE_RATIO = 10
_LEAST_RIDGE = 1e-5
_NEWTON_STEPS = 12
_SETTLED = 0.05  # in log-likelihood


class Evidence(NamedTuple):
    """What some rows say about the gate. The weights add up to the number of rows that count."""

    X: Array
    likelihoods: Array
    weights: Array

    @classmethod
    def of(cls, X: Array, errors: Array, weights: Array, trust: Array | None) -> "Evidence":
        """Student's t keeps one stray row from bending the gate. It is a membership, of errors with a floor."""
        weights = weights * (len(weights) / weights.sum()) * (1.0 if trust is None else trust)
        errors = np.minimum(errors, 1e100)
        least = np.take_along_axis(errors, errors.argmin(axis=1)[:, None], axis=1)[:, 0]
        variance = max(np.sum(weights * least) / (weights.sum() or 1), ROUNDING**2)
        return cls(X, share_out(errors + _STUDENT_FREEDOM * variance, 1 + 2 / (_STUDENT_FREEDOM + 1))[0], weights)


class Gate(NamedTuple):
    columns: Stage
    coefficients: Array  # (models, 1 + columns)
    ridge: float
    cost: float  # the negative log marginal likelihood, by Laplace's approximation

    @property
    def stage(self) -> Stage:
        """Raw rows to (rows, models) scores."""
        return followed_by(
            self.columns, np.ascontiguousarray(self.coefficients[:, 1:].T), self.coefficients[:, 0].copy()
        )

    def refitted(self, evidence: Evidence) -> "Gate":
        return _settle(self, self.columns(evidence.X), evidence)


def _settle(gate: Gate, Z: Array, evidence: Evidence) -> Gate:
    """Damped Newton steps at the gate's ridge."""
    shape, at = gate.coefficients.shape, gate.coefficients.ravel()
    ridges = np.full(len(at), gate.ridge)
    ridges[:: shape[1]] = min(gate.ridge, 1) / 10  # the intercepts only set the models' shares

    def derivatives(point: Array) -> tuple[float, Array, Array]:
        loss, gradient, hessian = gate_derivatives(Z, evidence.likelihoods, evidence.weights, point)
        pull = ridges * point
        return loss + 0.5 * np.sum(pull * point), gradient + pull, hessian + np.diag(ridges)

    loss, gradient, hessian = derivatives(at)
    for _ in range(_NEWTON_STEPS):
        if not linalg.cholesky(hessian):
            return gate._replace(cost=np.inf)
        volume = np.log(hessian.diagonal() / np.sqrt(ridges)).sum()
        half = linalg.solve_rows(hessian, gradient[None])
        if np.square(half).sum() < 2 * _SETTLED:
            break
        step = linalg.solve_rows(hessian, half, transposed=True)[0]
        while (trial := derivatives(at - step))[0] > loss:
            step /= 4
        at, (loss, gradient, hessian) = at - step, trial
    return gate._replace(coefficients=at.reshape(shape), cost=loss + volume)


def _sharpen(gate: Gate, evidence: Evidence) -> Gate:
    """Lower the ridge while the marginal likelihood rises. Where x says nothing of the regime, the gate stays flat."""
    Z = gate.columns(evidence.X)
    gate = _settle(gate, Z, evidence)
    while gate.ridge > _LEAST_RIDGE:
        sharper = _settle(gate._replace(ridge=gate.ridge / _RIDGE_RATIO), Z, evidence)
        if not sharper.cost < gate.cost:
            break
        gate = sharper
    return gate


def _column_choices(evidence: Evidence, summary: Summary) -> list[tuple[Stage, int]]:
    """Flat borders; and, with few enough inputs, quadratic ones. Each with its number of columns."""
    scale = standard_scale(summary)
    used, n_rows = np.flatnonzero(scale.factor) + 1, len(evidence.X)
    if not 0 < len(used) <= min(_MOST_COLUMNS, n_rows):
        mean, axes = principal_axes(scale(evidence.X), evidence.weights, _MOST_COLUMNS)
        return [(chain(scale, Dense(axes, -np.einsum("j,jk->k", mean, axes))), axes.shape[1])]
    factors = monomials(len(used), 2)
    if len(used) > _MOST_INPUTS_TO_CROSS:
        factors = factors[(factors[:, 0] == 0) | (factors[:, 0] == factors[:, 1])]
    curved = chain(within_reach(summary, scale), Products(np.append(0, used)[factors]))
    return [(scale, len(scale.shift)), (curved, len(factors))][: 1 + (len(factors) <= _MOST_COLUMNS)]


def learn_gate(few: Evidence, many: Evidence | None, summary: Summary, may_bend: bool) -> Gate:
    """The form is chosen on `few` rows, and then refined on `many`."""
    n_models, ridge = few.likelihoods.shape[1], float(len(few.X))
    choices = [
        _sharpen(Gate(columns, np.zeros((n_models, 1 + width)), ridge, np.inf), few)
        for columns, width in _column_choices(few, summary)[: 1 + may_bend]
    ]
    # Curved borders predict worse unless they are clearly needed: they must go half of the way to a perfect gate.
    flat, curved, perfect = choices[0], choices[-1], -np.sum(few.weights * np.log(few.likelihoods.max(axis=1)))
    gate = curved if curved.cost < (flat.cost + perfect) / 2 else flat
    return gate if many is None else _sharpen(gate, many)
