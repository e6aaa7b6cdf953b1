"""Find the pilot kernel and the bad lab values together: the judge's rounds, with a search for the kernel in each."""

from functools import partial

import numpy as np

from elmfast._data.blocks import MOST_TARGETS, Block
from elmfast._data.rows import Rows
from elmfast._diagnosis.diagnosis import Diagnosis, Sample
from elmfast._robust.judge import Verdict, judge, suspects_among
from elmfast._solvers.base import HeldOut, residuals_of
from elmfast._tuning.class_search import ClassSearch
from elmfast._tuning.evidence import Point
from elmfast._tuning.kernel_choice import KernelRequest, fallback_choice, is_word
from elmfast._tuning.kernel_search import KernelSearch, Pilot
from elmfast._tuning.patches import PATCH_ROWS, QUICK_ROWS
from elmfast._types import Array

_CENTERS = 1500  # of the model that looks at the rows beyond the sample


def open_search(diagnosis: Diagnosis, request: KernelRequest, sample: Sample) -> KernelSearch | None:
    """None if the rows are too few or too alike to learn from."""
    X, Y, _ = sample.block
    used = 1 if isinstance(request.variable_weights, str) else request.variable_weights
    live = np.flatnonzero(diagnosis.summary.varies * used)
    if len(X) <= 2 or not np.ptp(X, axis=0)[live].any() or (diagnosis.of_classes and not np.ptp(Y, axis=0).any()):
        return None
    return (ClassSearch if diagnosis.of_classes else KernelSearch)(diagnosis, request, sample, live)


def pilot_sample(diagnosis: Diagnosis, request: KernelRequest) -> Sample:
    """Neighbours in a record say much the same, so one patch of it is enough."""
    if diagnosis.in_time or (request.quick and diagnosis.scheme is None):
        return diagnosis.trusted(PATCH_ROWS if diagnosis.in_time else QUICK_ROWS)
    return diagnosis.trusted(diagnosis.rows.n_rows)


def _for_dependent_rows(diagnosis: Diagnosis, request: KernelRequest) -> KernelRequest:
    """They are fewer than the likelihood thinks, so it cannot prove a term idle. A small patch may hold only copies."""
    return request if diagnosis.scheme is None else request._replace(prunes=False, quick=False)


def search_kernel(diagnosis: Diagnosis, request: KernelRequest, sample: Sample | None = None) -> Pilot:
    """On the sample's rows, all of which are believed."""
    search = open_search(diagnosis, _for_dependent_rows(diagnosis, request), sample or pilot_sample(diagnosis, request))
    if search is None:
        return Pilot(request, partial(fallback_choice, diagnosis, request))
    everything = np.ones(len(search.sample.indices), bool)
    return search.pilot(search.maximise(everything), everything)._replace(request=request)


def judge_by_kernel(diagnosis: Diagnosis, request: KernelRequest) -> Verdict[Pilot]:
    """The verdict is on all rows. It is final only if the search has seen them all, on patches of full size."""
    search = open_search(diagnosis, _for_dependent_rows(diagnosis, request), pilot_sample(diagnosis, request))
    if search is None or diagnosis.rows.n_targets > MOST_TARGETS:  # many targets are tuned on a few of them
        return Verdict(diagnosis.kept, search_kernel(diagnosis, request))
    # The judge reads a record in time order, and the search has the rows in its patches' order.
    seen, runs = search.sample, diagnosis.runs
    order = np.argsort(seen.indices) if diagnosis.in_time else np.arange(len(seen.indices))
    places = np.argsort(order)

    def refit(kept: Array, start: Point | None) -> tuple[Point, HeldOut]:
        point = search.maximise(kept[places], None if kept.all() else start)
        return point, HeldOut(point.held_out.residuals[order], np.asarray(point.held_out.deviation)[order])

    verdict = judge(Rows.of(Block.even(*seen.block.take(order)[:2])), refit, diagnosis.in_time)
    accepted, kept = verdict.kept[places], diagnosis.kept.copy()
    pilot = search.pilot(verdict.witness, accepted)._replace(request=request)
    saw_all = len(order) == len(diagnosis.rows.counted if runs is None else diagnosis.representatives)
    if accepted.all():
        return Verdict(kept, pilot, verdict.n_rounds, saw_all)

    if not saw_all:  # a model of some good rows takes a first look at the others
        solver = pilot.kernel.solver(seen.take(accepted).at_most(_CENTERS).block, request.fit_intercept)
        residuals = residuals_of(solver.solve(solver.rows.weights).model, diagnosis.rows)
        kept = ~suspects_among(diagnosis.rows, residuals, diagnosis.in_time)
    kept[seen.indices] = accepted
    if runs is not None:  # their rows share one lab value
        kept[np.isin(runs, runs[seen.indices[~accepted]])] = False
    if is_word(request.variable_weights, "correlation"):  # those were taken with the bad values in
        pilot = search_kernel(diagnosis.judged(kept), request)
    return Verdict(kept, pilot, verdict.n_rounds, saw_all and not (search.request.quick and len(search.patches) > 1))
