"""A second start for a search that may have taken fine, smooth structure for something else.

From a wide start the likelihood has no slope towards a fast oscillation. The search then ends with the oscillation
as noise, or follows it coarsely with the rough term. Either leaves a trace, which tells where to start again.
"""

import numpy as np

from elmfast._ext.evidence import MISMATCHES
from elmfast._tuning.clues import rippled_column
from elmfast._tuning.evidence import Point, maximise
from elmfast._tuning.likelihood import Likelihood
from elmfast._types import Array

_RUNG = np.log(8.0)  # the Gaussians' own scales cover what lies between two rungs
_PLAIN = 10.0  # times the noise: a weaker rough term hides nothing of note


def _ladder(point: Point, columns: Array, rungs: range) -> Array:
    """The first start, with these columns ever narrower."""
    starts = np.zeros((len(rungs), point.space.size))
    starts[:, columns] = _RUNG * np.array(rungs)[:, None]
    return starts


def _taking_over(point: Point) -> Array:
    """Starts in which the Gaussians have the rough term's amplitude, and about its reach in each column."""
    space, rough = point.space, point.kernel.rough
    steepness = rough.metric * (rough.amplitudes @ rough.ratios) / rough.amplitudes.sum()
    # A rank has the variance 1/12.
    metric = np.where(rough.gaps == MISMATCHES, steepness, steepness**2 / 12)
    starts = _ladder(point, space.weights, range(-1, 2))
    starts[:, space.weights] += np.log(metric / space.start.smooth.metric)
    starts[:, space.shares] = np.log(
        rough.amplitudes.sum() / space.start.smooth.amplitudes[0] / rough.ratios[-1] ** np.arange(len(space.shares))
    )
    return starts


def narrowed(likelihood: Likelihood, point: Point) -> Point | None:
    """Another optimum, if there is reason to look for one and it predicts held-out rows better."""
    space, accepted, (smooth, rough, _, _) = point.space, likelihood.accepted, point.kernel
    if not space.freedom.metric:
        return None
    residuals, to_beat = point.held_out.residuals[accepted], point.score.cost
    column = rippled_column(smooth.columns[:, accepted], residuals) if len(space.weights) == len(smooth.gaps) else None
    if column is not None:
        starts, to_beat = _ladder(point, space.weights[[column]], range(2, 7)), np.inf
    elif rough.amplitudes.sum() > _PLAIN and not smooth.tied:
        starts = _taking_over(point)
    elif np.square(residuals).sum() > np.square(likelihood.centered[accepted]).sum() / 2:
        starts = _ladder(point, space.weights, range(2, 5))
    else:
        return None
    costs = [likelihood.cost(space.kernel(start)) for start in starts]
    found = maximise(likelihood, space, starts[np.argmin(costs)], point.cost) if min(costs) < to_beat else None
    # Passing exactly through a flat stretch is very likely too, but swings wildly at the step beside it.
    return found if found and np.square(found.held_out.residuals[accepted]).sum() < np.square(residuals).sum() else None
