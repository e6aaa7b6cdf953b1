"""Tuning that outliers do not steer: drop what no kernel predicts and tune again, until the same rows are dropped."""

from collections.abc import Callable

import numpy as np

from elmfast._robust.correntropy import ACCEPTED, automatic_weights
from elmfast._robust.outliers import CONVINCING, NARROW, SUSPICIOUS, first_cut, measure_errors, suspected_cut
from elmfast._tuning.evidence import Evidence, Point
from elmfast._types import Array

_MOST_ROUNDS = 6


def tune_without_outliers(evidence_of: Callable[[Array], Evidence], plain: Point) -> tuple[Point, Array] | None:
    """The optimum on the accepted rows, and each row's weight. None if no outlier proves to be gross.

    `plain` is the optimum on all rows. It takes the outliers for noise, which makes it smooth and a safe start,
    yet it learns a rare regime that a stiffer start would drop.
    """
    point, accepted, strength = plain, np.ones(len(plain.held_out.residuals), bool), 0.0
    Y = evidence_of(accepted).Y
    for rounds_left in reversed(range(_MOST_ROUNDS)):
        errors = measure_errors(point.held_out, Y, accepted)
        cut = first_cut(errors) if point is plain else suspected_cut(errors)
        if cut is None and strength < CONVINCING:
            return None
        cut = cut or NARROW
        weights, strength = automatic_weights(errors, cut), max(strength, cut.strength)
        if point is not plain and strength < SUSPICIOUS:  # no valley even without the suspects: the tail is natural
            return None
        kept = weights > ACCEPTED
        if np.count_nonzero(accepted != kept) <= np.count_nonzero(~accepted) // 50 or not rounds_left or kept.sum() < 3:
            break
        # After a large change, the last optimum is a worse start than the smooth default.
        afresh = Y[kept].var(axis=0).sum() < 0.5 * Y[accepted].var(axis=0).sum()
        accepted, evidence = kept, evidence_of(kept)
        point, Y = evidence.maximise(accepted, None if afresh else point.parameters), evidence.Y
    return (point, weights) if strength >= CONVINCING else None
