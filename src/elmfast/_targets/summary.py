"""One summary from those of the groups of targets."""

from collections.abc import Sequence
from functools import reduce
from typing import Any

import numpy as np

from elmfast._fitted import Fitted
from elmfast._report.summary import FitSummary, listed


def joined_summary(fitted: Fitted, summaries: Sequence[FitSummary]) -> FitSummary:
    """A row is rejected if it is for any target, and unused if it is for all."""
    errors: dict[str, Any] = {}
    for name in ("held_out_rmse", "linear_rmse", "mean_rmse"):
        if all(getattr(summary, name) is not None for summary in summaries):
            errors[name] = fitted.in_targets_order([np.atleast_1d(getattr(summary, name)) for summary in summaries])
    whose: dict[str, list[int]] = {}
    for fit, summary in zip(fitted.fits, summaries, strict=True):
        rejected = [f"Rejected rows: {listed(summary.rejected_rows)}."] if len(summary.rejected_rows) else []
        for decision in (*summary.decisions, *rejected):
            whose.setdefault(decision, []).extend(fit.targets.tolist())
    decisions = [f"The targets are fitted in {len(summaries)} groups, so that none spoils another."]
    for decision, targets in whose.items():
        label = f"Target{'s' * (len(targets) > 1)} {listed(np.sort(targets))}: "
        decisions.append(label * (len(targets) < fitted.n_targets) + decision)
    return FitSummary(
        reduce(np.union1d, [summary.rejected_rows for summary in summaries]),
        reduce(np.intersect1d, [summary.unused_rows for summary in summaries]),
        max((summary.rows for summary in summaries), key=["independent", "groups", "record"].index),
        tuple(decisions),
        **errors,
    )
