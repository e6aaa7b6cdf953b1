"""Examine the rows: merge repeats, find the real samples of a filled lab column, and choose honest folds."""

from dataclasses import replace

import numpy as np

from elmfast._data.rows import Rows
from elmfast._diagnosis.copies import copy_groups
from elmfast._diagnosis.diagnosis import Diagnosis, loadable_rows
from elmfast._diagnosis.filling import corners, holds_values, run_starts, sampled_ends, with_hidden_samples
from elmfast._diagnosis.folds import Holdout, as_listed, by_group, time_blocks
from elmfast._diagnosis.repeats import find_distinct, merge_repeats, repeat_by_chance
from elmfast._stages.codes import standardised
from elmfast._stages.inputs import standard_scale
from elmfast._types import Indices


def _merged(diagnosis: Diagnosis, always: bool) -> Diagnosis:
    rows = diagnosis.rows
    if rows.n_rows > loadable_rows(rows):
        return diagnosis
    block = rows.load()
    distinct = find_distinct(block, diagnosis.scale)
    if not (n_copies := rows.n_rows - len(distinct.first)):
        return diagnosis
    merged = merge_repeats(block, distinct)
    if not always and repeat_by_chance(merged, distinct):
        return replace(diagnosis, has_chance_repeats=True)
    finding = f"{n_copies:,} rows repeat others exactly. Each counts as more weight on its twin."
    return diagnosis.noting(
        finding,
        rows=Rows.of(merged, rows.levels),
        of_row=distinct.of_row,
        kept=diagnosis.kept[distinct.first],
    )


def _only_samples(diagnosis: Diagnosis, samples: Indices, how: str) -> Diagnosis:
    rows = diagnosis.rows
    used = with_hidden_samples(np.isin(np.arange(rows.n_rows), samples), rows.targets()[:, 0])
    finding = f"The lab column is filled {how} between {used.sum():,} samples. Only the samples' own rows are used."
    return diagnosis.noting(finding, rows=rows.with_weights(rows.weights * used), unused=~used)


def _unfilled(diagnosis: Diagnosis, may_drop: bool) -> Diagnosis:
    rows, counted = diagnosis.rows, diagnosis.counted
    glimpse = diagnosis.middle(counted).Y
    if may_drop and rows.n_targets == 1 and corners(glimpse[:, 0]) is not None:
        is_corner = corners(rows.targets()[counted, 0])
        return diagnosis if is_corner is None else _only_samples(diagnosis, counted[is_corner], "by straight lines")
    if not holds_values(glimpse):
        return diagnosis
    runs = np.cumsum(run_starts(rows.targets())) - 1
    _, starts, lengths = np.unique(runs[counted], return_index=True, return_counts=True)
    firsts, lasts = counted[starts], counted[starts + lengths - 1]
    if may_drop and (samples := sampled_ends(rows, standard_scale(diagnosis.summary), firsts, lasts)) is not None:
        return _only_samples(diagnosis, samples, "forward" if samples is firsts else "backward")
    finding = f"The target holds only {len(firsts):,} values, each over a run of rows. Runs are held out whole."
    return diagnosis.noting(finding, runs=runs, groups=runs)


def _with_copies(diagnosis: Diagnosis) -> Diagnosis:
    rows, counted = diagnosis.rows, diagnosis.counted
    if len(counted) > loadable_rows(rows):
        return diagnosis
    X, Y, _ = rows.take(counted)
    U = standardised(diagnosis.summary, rows.levels)(X)
    U = U[:, (U[0] != U).any(axis=0)]
    if (labels := copy_groups(U, Y[:, 0])) is None:
        return diagnosis
    groups, of_one_value = np.zeros(rows.n_rows, np.intp), np.unique(np.c_[labels, Y], axis=0, return_inverse=True)[1]
    shares_values = of_one_value.max() < (labels.max() + len(labels)) / 2
    groups[counted] = of_one_value if shares_values else labels
    finding = f"The rows are near copies of {groups.max() + 1:,} samples. Copies are held out together."
    return diagnosis.noting(finding, groups=groups, runs=groups if shares_values else None)


def _with_folds(diagnosis: Diagnosis, holdout: Holdout) -> Diagnosis:
    if diagnosis.groups is holdout.splits is None and not diagnosis.has_chance_repeats:
        diagnosis = _with_copies(diagnosis)
    if holdout.tests_blocks and diagnosis.follows_time:
        finding = "Neighbouring rows are alike, so the table is read as a record in time, and fitted for its future."
        diagnosis = diagnosis.noting(finding, kind="record", scheme=time_blocks(diagnosis.rows.n_rows))
    elif diagnosis.groups is not None:
        diagnosis = replace(diagnosis, kind="groups", scheme=by_group(diagnosis.groups))
    if holdout.splits is not None:
        return replace(diagnosis, scheme=as_listed(holdout.splits), has_listed_folds=True)
    return diagnosis if holdout.groups is None else replace(diagnosis, scheme=by_group(holdout.groups))


def diagnose(diagnosis: Diagnosis, holdout: Holdout, merge: bool, hold_out: bool, tune: bool) -> Diagnosis:
    """Look only as far as the fit needs: it may `merge` repeats, `hold_out` rows, and `tune` its parameters."""
    weights = diagnosis.rows.weights
    if merge or hold_out:
        diagnosis = _merged(diagnosis, merge)
    if not hold_out:
        return diagnosis
    holdout = holdout.after_merging(diagnosis.of_row, weights)
    diagnosis = (
        _unfilled(diagnosis, may_drop=tune) if holdout.groups is None else replace(diagnosis, groups=holdout.groups)
    )
    return _with_folds(diagnosis, holdout)
