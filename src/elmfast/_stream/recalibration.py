"""The intervals and the known domain, moved along with a stream."""

from dataclasses import replace
from math import ceil

import numpy as np

from elmfast._data.rows import evenly
from elmfast._data.summary import Summary
from elmfast._stream.updates import Anchor
from elmfast._uncertainty.intervals import Calibration, Domain, calibration_of, landmark_count

FEWEST_TO_CALIBRATE = 100  # recent rows; until then the fit's own held-out rows say more


def followed_domain(domain: Domain, before: Anchor, after: Anchor) -> Domain:
    """The new rows get the share of the landmarks that they have of the model's weight."""
    n_new = after.n_learned - before.n_learned
    X, weights = after.recent.X[-n_new:], after.recent.weights[-n_new:]
    kept_share = before.statistics.weight * before.policy.forgetting**n_new / after.statistics.weight
    room = landmark_count(X.shape[1])
    new = X[evenly(len(X), max(1, ceil(room * (1 - kept_share))))]
    kept = np.random.default_rng(after.n_learned).permutation(len(domain.landmarks))[: room - len(new)]
    return Domain(domain.summary.merge(Summary.of(X, weights)), np.concatenate([domain.landmarks[kept], new]))


def followed_calibration(calibration: Calibration, anchor: Anchor) -> Calibration:
    """Scores from the recent rows. How they grow with the distance stays as `fit` found it."""
    residuals = anchor.recent.residuals
    if len(residuals) < FEWEST_TO_CALIBRATE:
        return calibration
    fresh = calibration_of(residuals, np.full(len(residuals), np.inf), calibration.target_deviation)
    return replace(calibration, scores=fresh.scores, n_residuals=fresh.n_residuals)
