"""The intervals, the probabilities and the known domain, moved along with a stream."""

from math import ceil
from typing import Any

import numpy as np

from elmfast._data.rows import evenly
from elmfast._data.summary import Summary
from elmfast._stream.updates import Anchor, Stream
from elmfast._uncertainty.intervals import Calibration, Domain, landmark_count
from elmfast._uncertainty.probabilities import fit_slope

_FEWEST_TO_CALIBRATE = 100  # recent rows; until then the fit's own held-out rows say more


def _followed_domain(domain: Domain, before: Anchor, after: Anchor) -> Domain:
    """The new rows get the share of the landmarks that they have of the model's weight."""
    n_new = after.n_learned - before.n_learned
    X, weights = after.recent.X[-n_new:], after.recent.weights[-n_new:]
    kept_share = before.statistics.weight * before.policy.forgetting**n_new / after.statistics.weight
    room = landmark_count(X.shape[1])
    new = X[evenly(len(X), max(1, ceil(room * (1 - kept_share))))]
    kept = np.random.default_rng(after.n_learned).permutation(len(domain.landmarks))[: room - len(new)]
    return Domain(domain.summary.merge(Summary.of(X, weights)), np.concatenate([domain.landmarks[kept], new]))


def _followed_calibration(calibration: Calibration, anchor: Anchor) -> Calibration:
    """Scores from the recent rows. How they grow with the distance stays as `fit` found it."""
    recent = anchor.recent
    return (
        calibration
        if len(recent.X) < _FEWEST_TO_CALIBRATE
        else calibration.followed(recent.X, recent.Y, recent.residuals)
    )


def followed_attributes(fitted: dict[str, Any], stream: Stream, robust: list[float]) -> dict[str, Any]:
    """The fitted attributes that change with a call of `partial_fit`, whose rows got the `robust` weights."""
    before, after, changed = fitted["stream_"].anchor, stream.anchor, dict[str, Any]()
    if "row_weights_" in fitted:
        changed["n_samples_fit_"] = len(robust)
        changed["row_weights_"] = None if after.policy.screening == "none" else np.array(robust)
    if after.n_learned == before.n_learned:
        return changed
    if "domain_" in fitted:
        changed["domain_"] = _followed_domain(fitted["domain_"], before, after)
    if fitted.get("calibration_"):
        changed["calibration_"] = _followed_calibration(fitted["calibration_"], after)
    if "probability_slope_" in fitted and len(after.recent.X) >= _FEWEST_TO_CALIBRATE:
        changed["probability_slope_"] = fit_slope(after.recent.Y, after.recent.residuals, after.recent.weights)
    return changed
