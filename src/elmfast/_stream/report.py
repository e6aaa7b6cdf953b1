"""`summary()` of a model that has learned more rows since its fit."""

from dataclasses import replace
from typing import Any

import numpy as np

from elmfast._data.rows import Block, TableRows
from elmfast._data.summary import Summary
from elmfast._diagnosis.diagnosis import Diagnosis
from elmfast._report.check import Check
from elmfast._report.summary import FitSummary, errors_of, rejected_among
from elmfast._stages.inputs import standard_scale
from elmfast._stream.recalibration import in_own_units
from elmfast._stream.recent import CALIBRATING_ROWS, FEWEST_TO_CALIBRATE, Recent
from elmfast._stream.updates import Stream
from elmfast._tuning.linear import simple_residuals


def _errors(rows: Recent, of_classes: bool) -> dict[str, Any]:
    block, positions = Block(rows.X, rows.Y, rows.weights), np.arange(len(rows))
    inputs = Summary.of(rows.X)
    diagnosis = Diagnosis(TableRows.of(block), inputs, standard_scale(inputs))
    return errors_of(Check(positions, block, of_classes, rows.residuals, *simple_residuals(diagnosis, positions)))


def followed_summary(summary: FitSummary, fitted: dict[str, Any]) -> FitSummary:
    """From the summary of the fit that chose the features."""
    stream: Stream = fitted["stream_"]
    anchor, n_seen = stream.anchor, stream.anchor.n_seen + len(stream.rows)
    if not n_seen and fitted["held_rows_"] is None:
        return summary
    rows = anchor.recent.then(stream.pending)
    notes = [f"partial_fit has had {n_seen:,} rows since then. Rejected rows are those of its last call."]
    if n_aside := np.count_nonzero(rows.robust == 0):
        notes.append(f"{n_aside:,} of the last {len(rows):,} rows are set aside, for a gross error or a wild input.")
    if stream.trials:
        notes.append("A gross change has been learned. It will be undone if it ends.")
    if anchor.n_undone:
        notes.append(f"Bursts of bad values that were learned, and undone when they ended: {anchor.n_undone:,}.")
    if anchor.policy.forgetting is None:
        notes.append(f"forgetting={anchor.forgetting:.4g} has had the least error of late.")
    if len(rows := rows.learned().latest(CALIBRATING_ROWS)) >= FEWEST_TO_CALIBRATE:
        notes.append(f"The errors are those of the last {len(rows):,} rows that were learned, from before that.")
        summary = replace(summary, **_errors(in_own_units(rows, fitted), "probability_slope_" in fitted))
    rejected = rejected_among(fitted.get("row_weights_"))
    return replace(summary, rejected_rows=rejected, unused_rows=rejected[:0], decisions=(*summary.decisions, *notes))
