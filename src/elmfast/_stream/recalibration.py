"""The intervals, the probabilities and the other fitted attributes, moved along with a stream."""

from dataclasses import replace
from typing import Any

import numpy as np

from elmfast._stages.warp import Warp
from elmfast._stream.recent import CALIBRATING_ROWS, FEWEST_TO_CALIBRATE, Recent
from elmfast._stream.updates import Stream
from elmfast._uncertainty.probabilities import fit_slope


def in_own_units(rows: Recent, fitted: dict[str, Any]) -> Recent:
    """A stream's rows hold the target as it is learned, which may be warped."""
    if (warp := Warp.of(fitted.get("target_transform_"))) is None:
        return rows
    Y = replace(warp, gain=1.0).inverse(rows.Y)
    return replace(rows, Y=Y, residuals=warp.residuals(Y, rows.residuals))


def followed_attributes(fitted: dict[str, Any], stream: Stream, robust: list[float]) -> dict[str, Any]:
    """The fitted attributes that change with a call of `partial_fit`, whose rows got the `robust` weights."""
    before, after, changed = fitted["stream_"].anchor, stream.anchor, dict[str, Any]()
    if "row_weights_" in fitted:
        changed["n_samples_fit_"] = len(robust)
        changed["row_weights_"] = None if after.policy.screening == "none" and all(robust) else np.array(robust)
    if after is before:
        return changed
    changed |= {"basis_": after.basis, "alpha_": after.alpha, "forgetting_": after.forgetting}
    if after.domain:
        changed["domain_"] = after.domain
    if after.refreshed_at == before.refreshed_at:
        return changed
    if len(rows := after.recent.learned().latest(CALIBRATING_ROWS)) >= FEWEST_TO_CALIBRATE:
        if fitted.get("calibration_"):
            rows = in_own_units(rows, fitted)
            changed["calibration_"] = fitted["calibration_"].followed(rows.X, rows.Y, rows.residuals)
        if "probability_slope_" in fitted:
            changed["probability_slope_"] = fit_slope(rows.Y, rows.residuals, rows.weights)
    return changed
