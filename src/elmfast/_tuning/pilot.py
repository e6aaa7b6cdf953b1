"""A kernel that bad lab values do not steer: the judge's rounds, with a search for the kernel in each."""

from typing import NamedTuple

import numpy as np

from elmfast._data.rows import Block, TableRows
from elmfast._diagnosis.diagnosis import Diagnosis, Sample
from elmfast._robust.judge import judge, suspects_among
from elmfast._solvers.base import HeldOut, residuals_of
from elmfast._tuning.evidence import Point
from elmfast._tuning.kernel_choice import KernelChoice, KernelRequest, fallback_choice
from elmfast._tuning.kernel_search import open_search
from elmfast._types import Array

_FEW = 0.05  # a share of the rows
_PILOT_ROWS = 1500


class Pilot(NamedTuple):
    """A tuned kernel, and what its search found out about bad lab values."""

    kernel: KernelChoice
    robust: Array | None = None  # each row's weight, if there are any
    judged_all: bool = False  # whether it looked at every row
    n_rounds: int = 0  # of the judge
    tested: Sample | None = None  # the good rows that the search saw
    residuals: Array | None = None  # their held-out errors


def search_kernel(diagnosis: Diagnosis, request: KernelRequest, sample: Sample, judges: bool) -> Pilot:
    if diagnosis.robust is not None:
        sample = sample.take(diagnosis.robust[sample.indices] > 0)
    if (search := open_search(diagnosis, request, sample)) is None:
        return Pilot(fallback_choice(diagnosis, request))
    seen, everything = search.sample, np.ones(len(search.sample.indices), bool)
    plain = search.maximise(everything)
    if plain.held_out.residuals.shape != seen.block.Y.shape:  # many targets are tuned on a few mixtures
        return Pilot(search.choice(plain, everything))
    if not judges:
        return Pilot(search.choice(plain, everything), tested=seen, residuals=plain.held_out.residuals)

    # The judge reads a record in time order, and the search has the rows in its patches' order.
    order = np.argsort(seen.indices) if diagnosis.in_time else np.arange(len(everything))
    places, (X, Y, _) = np.argsort(order), seen.block.take(order)

    def refit(kept: Array, start: Point | None) -> tuple[Point, HeldOut]:
        point = plain if kept.all() else search.maximise(kept[places], start)
        return point, HeldOut(point.held_out.residuals[order], np.asarray(point.held_out.deviation)[order])

    kept, point, n_rounds = judge(TableRows.of(Block(X, Y)), refit, diagnosis.in_time)
    kept, runs = kept[places], diagnosis.runs
    saw_all = len(kept) == (diagnosis.n_counted if runs is None else len(diagnosis.representatives))
    choice, tested = search.choice(point, kept), (seen.take(kept), point.held_out.residuals[kept])
    if kept.all():
        return Pilot(choice, None, saw_all, n_rounds, *tested)
    robust = np.ones(diagnosis.rows.n_rows)
    if not saw_all:  # a model of some good rows takes a first look at the others
        solver = choice.solver(seen.take(kept).at_most(_PILOT_ROWS).block, request.fit_intercept)
        residuals = residuals_of(solver.solve(solver.rows.weights).model, diagnosis.rows)
        robust -= suspects_among(diagnosis.rows, residuals, diagnosis.in_time)
    robust[seen.indices] = kept
    if runs is not None:  # their rows share one lab value
        robust[np.isin(runs, runs[seen.indices[~kept]])] = 0
    # Correlations were taken with the bad values in. And after only a few, one more search is cheap, and gives
    # exactly the kernel that their absence would.
    if np.mean(~kept) < _FEW or np.array_equal(request.variable_weights, "correlation"):
        choice = search_kernel(diagnosis.judged(robust), request, sample, judges=False).kernel
    # Small patches make rough judges, so the model itself takes a second look.
    is_final = saw_all and not (request.quick and len(search.patches) > 1)
    return Pilot(choice, robust, is_final, n_rounds, *tested)
