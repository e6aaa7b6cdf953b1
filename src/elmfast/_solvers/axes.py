"""Principal axes: the directions in which some rows vary most."""

from typing import NamedTuple

import numpy as np

from elmfast._data.summary import Summary
from elmfast._ext import linalg
from elmfast._ext.layers import Columns, rescale
from elmfast._solvers.factor import spectrum
from elmfast._solvers.statistics import Statistics, measure
from elmfast._types import Array


class PrincipalAxes(NamedTuple):
    mean: Array
    variances: Array  # descending. Directions in which no row varies are left out
    axes: Array  # (columns, components), orthonormal


def _leading(mean: Array, variances: Array, vectors: Array, most: int | None) -> PrincipalAxes:
    """From unit rows by rising variance. There is always one axis, and its sign does not hang on rounding."""
    if not len(vectors):
        return PrincipalAxes(mean, np.zeros(1), np.eye(len(mean), 1))
    axes = vectors[::-1][:most].T
    signs = np.where(np.sqrt(np.linspace(1, 2, len(axes))) @ axes < 0, -1, 1)
    return PrincipalAxes(mean, variances[::-1][:most], np.ascontiguousarray(axes * signs))


def axes_from(statistics: Statistics, most: int | None = None) -> PrincipalAxes:
    values, vectors = spectrum(statistics.scatter)
    return _leading(statistics.mean, values / statistics.weight, vectors, most)


def principal_axes(table: Array, weights: Array, most: int | None = None) -> PrincipalAxes:
    """With fewer rows than columns, it decomposes the rows' smaller Gram matrix."""
    if len(table) >= table.shape[1]:
        return axes_from(measure(Columns(table), weights), most)
    mean = Summary.of(table, weights).mean
    centered = rescale(table, mean, row_scale=np.sqrt(weights / weights.sum()))
    values, vectors = spectrum(linalg.syrk(centered))
    return _leading(mean, values, linalg.matmul(vectors / np.sqrt(values)[:, None], centered), most)
