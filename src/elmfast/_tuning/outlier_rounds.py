"""Tuning that outliers do not steer: drop what no kernel predicts and tune again, until the same rows are dropped."""

from operator import attrgetter
from typing import NamedTuple

import numpy as np

from elmfast._diagnosis.diagnosis import Diagnosis, Sample
from elmfast._robust.correntropy import ACCEPTED, WIDE, automatic_weights
from elmfast._robust.outliers import CONVINCING, NARROW, SUSPICIOUS, first_cut, measure_errors, suspected_cut
from elmfast._solvers.base import HeldOut, residuals_of
from elmfast._tuning.evidence import Point
from elmfast._tuning.kernel_choice import KernelChoice, KernelRequest, fallback_choice
from elmfast._tuning.kernel_search import Search, open_search
from elmfast._types import Array

_MOST_ROUNDS = 6
_FEW = 0.05
_PILOT_ROWS = 1500


class Pilot(NamedTuple):
    """A tuned kernel, and what its search found out about bad lab values."""

    kernel: KernelChoice
    robust: Array | None = None  # each row's weight, if there are any
    judged_all: bool = False  # whether it looked at every row


def tune_without_outliers(search: Search, plain: Point) -> tuple[Point, Array] | None:
    """The optimum on the accepted rows, and each row's weight. None if no outlier proves to be gross.

    `plain` is the optimum on all rows. It takes the outliers for noise, which makes it smooth and a safe start,
    yet it learns a rare regime that a stiffer start would drop.
    """
    point, accepted, strength = plain, np.ones(len(plain.held_out.residuals), bool), 0.0
    Y = search.targets(accepted)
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
        accepted, point, Y = kept, search.maximise(kept, None if afresh else point), search.targets(kept)
    return (point, weights) if strength >= CONVINCING else None


def _judge_other_rows(diagnosis: Diagnosis, choice: KernelChoice, trusted: Sample, fit_intercept: bool) -> Array:
    """Rows that the search did not see are judged by a pilot model of some that it accepted."""
    pilot = choice.solver(trusted.at_most(_PILOT_ROWS).block, fit_intercept)
    model, rows = pilot.solve(pilot.rows.weights).model, diagnosis.rows
    errors = measure_errors(HeldOut(residuals_of(model, rows)), rows.map_rows(attrgetter("Y")), rows.weights)
    return automatic_weights(errors, suspected_cut(errors.counted(rows.weights)) or WIDE)


def search_kernel(diagnosis: Diagnosis, request: KernelRequest, sample: Sample, find_outliers: bool) -> Pilot:
    if diagnosis.robust is not None:
        sample = sample.take(diagnosis.robust[sample.indices] > ACCEPTED)
    if (search := open_search(diagnosis, request, sample)) is None:
        return Pilot(fallback_choice(diagnosis, request))
    offered, sample, accepted = sample, search.sample, np.ones(len(search.sample.indices), bool)
    point = search.maximise(accepted)
    cleaned = tune_without_outliers(search, point) if find_outliers else None
    if cleaned is not None:
        point, accepted = cleaned[0], cleaned[1] > ACCEPTED
    choice = search.choice(point, accepted)
    saw_all_rows = len(sample.indices) == diagnosis.n_counted
    if cleaned is None:
        return Pilot(
            choice, judged_all=find_outliers and saw_all_rows and point.held_out.residuals.shape == sample.block.Y.shape
        )
    robust = np.ones(diagnosis.rows.n_rows)
    if not saw_all_rows:
        robust = _judge_other_rows(diagnosis, choice, sample.take(accepted), request.fit_intercept)
    robust[sample.indices] = cleaned[1]
    # Correlations were taken with the outliers in. And after only a few, one more search is cheap, and gives
    # exactly the kernel that their absence would.
    if np.mean(~accepted) < _FEW or np.array_equal(request.variable_weights, "correlation"):
        choice = search_kernel(diagnosis.judged(robust), request, offered, find_outliers=False).kernel
    return Pilot(choice, robust, saw_all_rows)
