"""Polynomial columns, in the order of scikit-learn's PolynomialFeatures, and their coefficients in raw units."""

from itertools import combinations_with_replacement
from math import comb
from typing import NamedTuple

import numpy as np

from elmfast._choices import Choices, PolynomialChoices
from elmfast._data.blocks import stack_rows
from elmfast._data.rows import Rows
from elmfast._data.summary import Summary
from elmfast._ext import linalg
from elmfast._ext.layers import rescale
from elmfast._fuzzy.space import Space, within_reach
from elmfast._memory import require_memory
from elmfast._solvers.axes import principal_axes
from elmfast._stages.core import Scale, chain
from elmfast._stages.mixture import Products
from elmfast._types import Array


def monomials(n_inputs: int, degree: int) -> Array:
    """The factors of `Products` for every term up to `degree`, without the constant."""
    return np.array(list(combinations_with_replacement(range(n_inputs + 1), degree))[1:])


def in_raw_units(weights: Array, bias: Array, scale: Scale, degree: int) -> tuple[Array, Array]:
    """Rewrite (terms, outputs) weights of a polynomial in u = a·x + b as those of one in x.

    By Taylor's formula p(a·x + b) = Σ_r (Dʳp)(a·x)/r!, where D = Σⱼ bⱼ·∂/∂uⱼ.
    """
    if degree == 1:
        slopes = weights * scale.factor[:, None]
        return slopes, bias - scale.shift @ slopes
    factors = np.vstack([np.zeros(degree, int), monomials(len(scale.shift), degree)])
    a, b = np.append(1, scale.factor), np.append(0, -scale.shift * scale.factor)
    terms = list(map(tuple, factors.tolist()))
    place = {term: index for index, term in enumerate(terms)}
    lowered = [[place[(0, *term[:k], *term[k + 1 :])] for k in range(degree)] for term in terms]
    total = derivative = np.vstack([bias, weights])
    for r in range(1, degree + 1):
        previous, derivative = derivative, np.zeros_like(total)
        np.add.at(derivative, np.array(lowered), b[factors][:, :, None] * previous[:, None] / r)
        total = total + derivative
    return total[1:] * a[factors[1:]].prod(axis=1)[:, None], total[0]


class Polynomials(NamedTuple):
    summary: Summary
    scale: Scale
    degree: int

    def space(self, rows: Rows) -> Space:
        summary, scale, degree = self
        shape = rows.n_rows, comb(rows.n_inputs + degree, degree) - 1
        require_memory(shape[1] * (2 * shape[0] + 3 * min(shape) + 12 * degree), "Lower degree")
        hidden = (
            scale if degree == 1 else chain(within_reach(summary, scale), Products(monomials(rows.n_inputs, degree)))
        )
        H = stack_rows(lambda which: hidden(rows.take(which).X), *shape)
        columns = Summary.of(H, rows.weights)
        varies = columns.varies
        if shape[0] < shape[1] or not varies.any():
            mean, _, axes = principal_axes(H, rows.weights)
            return Space(self, hidden, mean, axes, linalg.matmul(rescale(H, mean), axes))
        H -= columns.mean
        axes = np.eye(shape[1]).compress(varies, axis=1)
        return Space(self, hidden, columns.mean, axes, H if varies.all() else H.compress(varies, axis=1))

    def choices(self, space: Space, weights: Array, bias: Array) -> Choices:
        weights, bias = in_raw_units(weights, bias, self.scale, self.degree)
        return PolynomialChoices(self.degree, weights.T.copy(), bias)
