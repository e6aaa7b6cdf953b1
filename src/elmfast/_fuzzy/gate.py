"""The learned gate: a softmax of the inputs that says which model a new row belongs to.

It maximises Σ log Σᵢ gᵢ(x)·Lᵢ, where Lᵢ is the likelihood of the row's residual under model i, as the gate of a
mixture of experts does (Jacobs and others, 1991). A row that suits two models equally then has no say; as a target for
plain logistic regression it would blur the border. Newton's method finds the maximum, and its last Hessian gives
Laplace's approximation of the marginal likelihood, which chooses the ridge.
"""

from typing import NamedTuple

import numpy as np

from elmfast._data.summary import Summary
from elmfast._ext.fuzzy import gate_derivatives, share_out
from elmfast._fuzzy.loop import LEAST_RESIDUAL
from elmfast._fuzzy.polynomial import monomials
from elmfast._fuzzy.space import followed_by, within_reach
from elmfast._numbers import HUGE
from elmfast._solvers.axes import principal_axes
from elmfast._solvers.newton import Derivatives, newton
from elmfast._stages.core import Dense, Stage, chain
from elmfast._stages.inputs import standard_scale
from elmfast._stages.mixture import Products
from elmfast._types import Array

_STUDENT_FREEDOM = 4
_MOST_COLUMNS = 128
_MOST_INPUTS_TO_CROSS = 8
_RIDGE_RATIO = 10
_LEAST_RIDGE = 1e-5
_SETTLED = 0.05  # in log-likelihood


class GateRows(NamedTuple):
    """What some rows say about the gate. The weights add up to the number of rows that count."""

    X: Array
    likelihoods: Array
    weights: Array

    @classmethod
    def of(cls, X: Array, errors: Array, weights: Array, trust: Array | bool) -> "GateRows":
        """Student's t keeps one stray row from bending the gate. It is a membership, of errors with a floor."""
        weights = weights * (len(weights) / weights.sum()) * trust
        errors = np.minimum(errors, HUGE)
        least = errors.min(axis=1)
        variance = max(np.sum(weights * least) / (weights.sum() or 1), LEAST_RESIDUAL**2)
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

    def refitted(self, evidence: GateRows) -> "Gate":
        return _settle(self, self.columns(evidence.X), evidence)


def _settle(gate: Gate, Z: Array, evidence: GateRows) -> Gate:
    """The best gate at this one's ridge."""
    shape, at = gate.coefficients.shape, gate.coefficients.ravel()
    ridges = np.full(len(at), gate.ridge)
    ridges[:: shape[1]] = min(gate.ridge, 1) / _RIDGE_RATIO  # the intercepts only set the models' shares

    def derivatives(point: Array) -> Derivatives:
        loss, gradient, hessian = gate_derivatives(Z, evidence.likelihoods, evidence.weights, point)
        pull = ridges * point
        return loss + pull @ point / 2, gradient + pull, hessian + np.diag(ridges)

    found, loss, factor = newton(derivatives, at, _SETTLED)
    volume = np.log(factor.diagonal() / np.sqrt(ridges)).sum()
    return gate._replace(coefficients=found.reshape(shape), cost=loss + volume)


def _sharpen(gate: Gate, evidence: GateRows) -> Gate:
    """Lower the ridge while the marginal likelihood rises. Where x says nothing of the regime, the gate stays flat."""
    Z = gate.columns(evidence.X)
    gate = _settle(gate, Z, evidence)
    while gate.ridge > _LEAST_RIDGE:
        sharper = _settle(gate._replace(ridge=gate.ridge / _RIDGE_RATIO), Z, evidence)
        if not sharper.cost < gate.cost:
            break
        gate = sharper
    return gate


def _column_choices(evidence: GateRows, summary: Summary) -> list[tuple[Stage, int]]:
    """Flat borders; and, with few enough inputs, quadratic ones. Each with its number of columns."""
    scale = standard_scale(summary)
    used, n_rows = np.flatnonzero(scale.factor) + 1, len(evidence.X)
    if not 0 < len(used) <= min(_MOST_COLUMNS, n_rows):
        mean, _, axes = principal_axes(scale(evidence.X), evidence.weights, _MOST_COLUMNS)
        return [(chain(scale, Dense(axes, -mean @ axes)), axes.shape[1])]
    factors = monomials(len(used), 2)
    if len(used) > _MOST_INPUTS_TO_CROSS:
        factors = factors[(factors[:, 0] == 0) | (factors[:, 0] == factors[:, 1])]
    curved = chain(within_reach(summary, scale), Products(np.append(0, used)[factors]))
    return [(scale, len(scale.shift)), (curved, len(factors))][: 1 + (len(factors) <= _MOST_COLUMNS)]


def learn_gate(few: GateRows, many: GateRows | None, summary: Summary, may_bend: bool) -> Gate:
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
