"""Examine the rows: merge repeats, find the real samples of a filled lab column, and choose honest folds."""

from dataclasses import replace
from operator import attrgetter

import numpy as np

from elmfast._data.rows import Block, Rows, TableRows
from elmfast._data.summary import summarise_inputs
from elmfast._diagnosis.diagnosis import Diagnosis, loadable_rows
from elmfast._diagnosis.filling import holds_values, run_starts, stale_rows
from elmfast._diagnosis.folds import Holdout, as_listed, by_group, is_time_ordered, time_blocks
from elmfast._diagnosis.repeats import find_distinct, merge_repeats
from elmfast._robust.correntropy import combined
from elmfast._stages.inputs import standard_scale
from elmfast._types import Array, Indices

_ORDER_ROWS = 4000


def _middle(rows: Rows, indices: Indices) -> Block:
    """A stretch of consecutive rows."""
    start = max(0, len(indices) - _ORDER_ROWS) // 2
    return rows.take(indices[start : start + _ORDER_ROWS])


def _merged(diagnosis: Diagnosis) -> Diagnosis:
    rows = diagnosis.rows
    if rows.n_rows > loadable_rows(rows):
        return diagnosis
    block = rows.load()
    distinct = find_distinct(block, diagnosis.scale)
    if not (n_copies := rows.n_rows - len(distinct.first)):
        return diagnosis
    finding = f"{n_copies:,} rows repeat others exactly. Each counts as more weight on its twin."
    return replace(
        diagnosis, rows=TableRows.of(merge_repeats(block, distinct)), of_row=distinct.of_row, findings=(finding,)
    )


def _unfilled(diagnosis: Diagnosis, may_drop: bool) -> Diagnosis:
    rows = diagnosis.rows
    if not holds_values(_middle(rows, diagnosis.counted).Y):
        return diagnosis
    runs = np.cumsum(run_starts(rows.map_rows(attrgetter("Y")))) - 1
    if not may_drop or (stale := stale_rows(diagnosis, runs)) is None:
        finding = f"The target holds only {runs[-1] + 1:,} values, each over a run of rows. Runs are held out whole."
        return replace(diagnosis, runs=runs, findings=(*diagnosis.findings, finding))
    finding = f"The lab column is filled between {runs[-1] + 1:,} samples. Only the samples' own rows are used."
    fresh = rows.with_weights(combined(rows.weights, 1.0 - stale))
    return replace(diagnosis, rows=fresh, unused=stale, findings=(*diagnosis.findings, finding))


def _with_folds(diagnosis: Diagnosis, holdout: Holdout, users_weights: Array | None) -> Diagnosis:
    X, Y, _ = _middle(diagnosis.rows, diagnosis.representatives)
    in_time = holdout.tests_blocks and is_time_ordered(X[:, diagnosis.summary.varies], Y)
    splits, groups = holdout.after_merging(diagnosis.of_row, users_weights)
    groups = diagnosis.runs if groups is None and not in_time else groups
    if splits is not None:
        scheme = as_listed(splits)
    elif groups is not None:
        scheme = by_group(groups)
    elif in_time:
        scheme = time_blocks(diagnosis.rows.n_rows)
    else:
        return diagnosis
    if not in_time:
        return replace(diagnosis, scheme=scheme, kind="independent" if groups is None else "groups")
    finding = "Neighbouring rows are alike, so the table is read as a record in time, and fitted for its future."
    return replace(diagnosis, scheme=scheme, kind="record", findings=(*diagnosis.findings, finding))


def diagnose(rows: Rows, holdout: Holdout, standardize: bool, merge: bool, hold_out: bool, tune: bool) -> Diagnosis:
    """Look only as far as the fit needs: it may `merge` repeats, `hold_out` rows, and `tune` its parameters."""
    summary = summarise_inputs(rows)
    diagnosis = Diagnosis(rows, summary, standard_scale(summary, standardize))
    if merge or hold_out:
        diagnosis = _merged(diagnosis)
    if not hold_out:
        return diagnosis
    if holdout.groups is None:
        diagnosis = _unfilled(diagnosis, may_drop=tune)
    return _with_folds(diagnosis, holdout, rows.weights)
