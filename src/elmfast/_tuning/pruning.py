"""Drop from a tuned kernel what the rows do not need, because every term and column costs time in each prediction.

Setting a weight to 0 is a step of -1 along the derivative by its logarithm, so the gradient g and the information I
tell its cost beforehand: about I/2 - g. That only picks the candidates; the likelihood itself has the last word.
"""

import numpy as np

from elmfast._ext.evidence import MISMATCHES
from elmfast._tuning.evidence import Point
from elmfast._tuning.likelihood import Covariance, Likelihood, Part
from elmfast._types import Array, Indices

_NO_LOSS = 1.0  # in log likelihood: what one parameter gains by chance, or little more
_NIL = 0.03  # of the mean weight. A weak input may look idle in the patches, and still help a fit of all the rows
_FEWEST_MOVES = 16  # the rows say too little about a column that moves less often within the patches


def _loss(point: Point, dropped: Indices) -> float:
    return float(point.score.information[np.ix_(dropped, dropped)].sum() / 2 - point.score.gradient[dropped].sum())


def _idle(point: Point, parameters: Indices) -> Array:
    """Which of them could go, each alone, at little loss."""
    return (point.score.information.diagonal() / 2 - point.score.gradient)[parameters] < _NO_LOSS / 2


def _nil_columns(point: Point, part: Part, parameters: Indices) -> Array:
    factors = np.exp(point.parameters[parameters])
    moves = sum(np.count_nonzero(np.diff(part.columns[:, rows]), axis=1) for rows in point.patches) >= _FEWEST_MOVES
    return _idle(point, parameters) & (factors < _NIL * factors.mean()) & moves


def _absent(part: Part) -> Part:
    return Part(part.columns[:0], part.gaps[:0], part.metric[:0])


def _without_columns(point: Point, kernel: Covariance, are_inputs: bool) -> Covariance:
    smooth, rough, linear, _ = kernel
    if len(rough.gaps):
        rough = rough._replace(metric=rough.metric * ~_nil_columns(point, rough, point.space.rough_weights))
    if are_inputs and not smooth.tied:
        nil, is_number = _nil_columns(point, smooth, point.space.weights), smooth.gaps != MISMATCHES
        if len(linear.gaps):
            # An input of weight 0 leaves the linear term too, so its slope there must be within two standard errors.
            slopes = linear.metric * (point.score.duals @ linear.columns.T)
            nil[is_number] &= np.square(slopes).sum(axis=0) * np.square(linear.columns).sum(axis=1) < 4
            linear = linear._replace(metric=linear.metric * ~nil[is_number])
        smooth = smooth._replace(metric=smooth.metric * ~nil)
    return kernel._replace(smooth=smooth, rough=rough, linear=linear)


def _count_weights(kernel: Covariance) -> int:
    return sum(int(np.count_nonzero(weights)) for part in kernel[:3] for weights in (part.metric, part.amplitudes))


def prune(likelihood: Likelihood, point: Point, are_inputs: bool) -> Covariance:
    """`are_inputs` says that the smooth term's columns are the inputs themselves."""
    kernel, cost = point.kernel, point.score.cost

    def attempt(smaller: Covariance, allowed: float) -> None:
        nonlocal kernel, cost
        if _count_weights(smaller) < _count_weights(kernel) and (trial := likelihood.cost(smaller)) < cost + allowed:
            kernel, cost = smaller, trial

    if len(rough := point.space.rough_shares) and _loss(point, rough) < 2 * _NO_LOSS:
        attempt(kernel._replace(rough=_absent(kernel.rough)), 2 * _NO_LOSS)
    if len(linear := point.space.linear) and _idle(point, linear).all():
        attempt(kernel._replace(linear=_absent(kernel.linear)), _NO_LOSS)
    attempt(_without_columns(point, kernel, are_inputs), _NO_LOSS)
    return kernel
