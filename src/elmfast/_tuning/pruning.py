"""The last touches to a tuned kernel: drop what the rows do not need, and check the ridge.

Every term and column costs time in each prediction. Setting a weight to 0 is a step of -1 along the derivative by its
logarithm, so the gradient g and the information I tell its cost beforehand: about I/2 - g. That only picks the
candidates; the likelihood itself has the last word.

A scale that is finer than the rows' spacing is as likely as noise, and predicts new rows as well. But it learns the
training rows by heart, so its amplitude is moved to the noise.
"""

from functools import cache

import numpy as np

from elmfast._numbers import ROUNDING, TINY
from elmfast._solvers.factor import row_squares
from elmfast._solvers.ridge_path import AS_GOOD, log_error
from elmfast._tuning.evidence import Point
from elmfast._tuning.likelihood import Likelihood
from elmfast._tuning.walk import walk
from elmfast._types import Array, Indices

_NO_LOSS = 1.0  # in log likelihood: what one parameter gains by chance, or little more
_NIL = 0.03  # of the mean weight. A weak input may look idle in the patches, and still help a fit of all the rows
_BY_CHANCE = 6.0  # what a narrow scale can gain on pure noise, with a weight for each input to help it
_FAINT = 0.3  # of the noise
_FEWEST_MOVES = 16
_RAISE, _RAISES = 4.0, range(14)  # they span the largest amplitude
_ABNORMAL_KURTOSIS = 15  # a normal distribution has 3
_HUMP = 0.2  # in log squared error


def _nil(point: Point, places: Indices, columns: Array) -> Indices:
    """Of the weights of these columns. The rows say too little about a column that seldom moves among them."""
    factors, moves = np.exp(point.parameters[places]), np.count_nonzero(np.diff(columns), axis=1)
    return places[(factors * len(places) < _NIL * factors.sum()) & (moves >= _FEWEST_MOVES)]


def pruned(likelihood: Likelihood, point: Point) -> Array:
    """The parameters, with -∞ for an idle rough term, an idle linear term, and the other terms' idle columns."""
    space, parameters, (cost, gradient, information, _), _ = point

    def drop(places: Indices, allowed: float = _NO_LOSS) -> None:
        nonlocal parameters, cost
        if len(places) and information[np.ix_(places, places)].sum() / 2 - gradient[places].sum() < allowed:
            smaller = parameters.copy()
            smaller[places] = -np.inf
            if (trial := likelihood.cost(space.covariance(smaller), True)) < cost + allowed:
                parameters, cost = smaller, trial

    def drop_as_noise(place: int) -> bool:
        """Whether this scale is now gone, or was too faint to matter."""
        nonlocal parameters, cost
        if (amplitude := space.values(parameters)[place]) < _FAINT:
            return True
        smoother = space.stiffer(parameters, 1 + amplitude)
        smoother[place] = np.log(ROUNDING) if place == space.shares[0] else -np.inf  # one scale must stay
        if is_gone := (trial := likelihood.cost(space.covariance(smoother), True)) < point.score.cost + _BY_CHANCE:
            parameters, cost = smoother, trial
        return is_gone

    drop(space.rough_shares, 2 * _NO_LOSS)
    if space.seen.request.shares is space.seen.request.alpha is None:
        for shares in space.rough_shares, space.shares:
            all(map(drop_as_noise, shares[::-1].tolist()))  # from the narrowest, until one is needed
    drop(space.linear)
    drop(_nil(point, space.rough_weights, space.ranks))
    if not space.values(parameters)[space.linear].any():  # an input of weight 0 would leave the linear term too
        drop(_nil(point, space.weights, space.columns[: len(space.weights)]))
    return parameters


def stiffened(likelihood: Likelihood, point: Point, parameters: Array) -> Array:
    """With the ridge raised to where the leave-one-out squared error is least.

    Near copies, or a target that is exactly flat on most rows, can talk the likelihood into almost no noise, which
    costs the other rows. The errors are then far from normal. They may be level over decades of the ridge, or rise a
    little, before they fall.
    """

    @cache
    def error(steps: int) -> float:
        held_out = likelihood.held_out(point.space.covariance(point.space.stiffer(parameters, _RAISE**steps)), False)
        return float(log_error(row_squares(held_out.residuals[likelihood.accepted].T))) if held_out else np.inf

    squares = np.square(point.held_out.residuals.T / point.held_out.deviation).T[likelihood.accepted]
    is_abnormal = np.square(squares / (squares.mean(axis=0) + TINY)).mean() > _ABNORMAL_KURTOSIS
    errors = np.array([error(steps) for steps in range(walk(error, 0, _RAISES, (-_HUMP * is_abnormal, np.inf)) + 1)])
    return point.space.stiffer(parameters, _RAISE ** np.flatnonzero(errors <= errors.min() + AS_GOOD)[-1])
