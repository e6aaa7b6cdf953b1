"""Which sensors matter, how the estimate answers a step in each, and how well the record tells that.

On average the estimate is a weighted sum of the sensors' averages over the lags. A lasting step fills each average at
its own pace, so those weights give the step response. The gain is where the response ends, and the lag is where it
rises most.

The members shrink each gain that they doubt, so their own posterior is too sure. The error comes from a second opinion:
the pilot, with room for a sizeable gain at every lag of every sensor. If that differs from the estimate's gain, the
difference counts as error too.

When operators move an input in answer to the results, its moves cancel upsets that no sensor shows, and any model finds
too small a gain. The estimate is none the worse while they go on doing so, but the gain and the lag are unknown.
"""

from typing import Annotated

import numpy as np

from elmfast._data.blocks import GLIMPSE_ROWS, evenly
from elmfast._numbers import TINY_ROOT
from elmfast._records import Record
from elmfast._sensor.designs import Groups
from elmfast._sensor.lags import Timing, peak_lag
from elmfast._sensor.model import SensorModel
from elmfast._sensor.pilot import SensorPilot
from elmfast._sensor.relevance import moments_of, posterior
from elmfast._sensor.survey import SensorSurvey
from elmfast._solvers.factor import row_squares
from elmfast._types import Array

_MOST_STEPS = 2048  # in a step response
_SIZEABLE = 0.7  # a gain, in the lab value's deviations for one of the sensor's
_ANSWERING = 0.2  # the correlation of a surprising result and the next move


class Influence(Record):
    """Of each of the user's sensors, in the user's units. A category has no gain, and an unknown lag is NaN."""

    importance: Annotated[Array, "columns"]
    gain: Annotated[Array, "columns", np.float64]
    lag: Annotated[Array, "columns", np.float64]
    gain_error: Annotated[Array, "columns", np.float64]
    weights: Annotated[Array, "lags columns", np.float64]  # of the averages over the lags

    @property
    def is_unsure(self) -> Array:
        """Whether even the sign of each gain is in doubt."""
        return 2 * self.gain_error > np.abs(self.gain)

    def response(self, timing: Timing) -> tuple[Array, Array]:
        """The elapsed times, in even steps up to the longest lag, and the response at each."""
        stride = timing.step * (1 + timing.lags[-1] / timing.step // _MOST_STEPS)
        elapsed = np.append(np.arange(0, timing.lags[-1], stride), timing.lags[-1])
        return elapsed, _response(self.weights, timing, elapsed)


def _response(weights: Array, timing: Timing, elapsed: Array) -> Array:
    """(elapsed, columns). A step fills an average in proportion to the time since, this row included."""
    return np.minimum((elapsed[:, None] + timing.step) / (timing.lags + timing.step), 1) @ weights


def _slope(rises: Array, runs: Array) -> float:
    """Over pairs of points. For a pump that is on or off, it is the slope from the one state to the other."""
    return float(np.sign(runs) @ rises / (np.abs(runs).sum() or 1))


def probe(model: SensorModel, gains: Array, times: Array, averages: Array) -> tuple[Array, Array]:
    """Swap each column's past between samples, under these gains on the features.

    Returns how far that moves the estimate, signed by the column's gain, and the weights of the averages.
    """
    some, features, width = evenly(len(times), GLIMPSE_ROWS // 2), model.features, averages.shape[2]
    times, averages, others = times[some], averages[some], np.random.default_rng(0).permutation(len(some))
    groups = Groups(features, model.timing, width)
    before, effects, weights = features.at(times, averages), np.empty(width), np.zeros(averages.shape[1:])
    weights[groups.lags, groups.sensors] = gains[groups.taps]
    for column in range(width):
        own = averages[:, :, column].copy()
        averages[:, :, column] = own[others]
        moves = features.at(times, averages) - before
        averages[:, :, column] = own
        effects[column] = np.sqrt(np.mean(np.square(moves @ gains)) / 2)
        for bank, nodes in zip(features.banks, map(np.concatenate, groups.nodes), strict=True):
            for lags in bank.filters[bank.sensors == column]:
                runs = (own[others] - own)[:, : len(lags)] @ lags
                weights[: len(lags), column] += _slope(moves[:, nodes] @ gains[nodes], runs) * lags
    return np.copysign(effects, weights.sum(axis=0)), weights


def by_sensor(model: SensorModel, values: Array, unread: float = 0.0) -> Array:
    """From columns in standard units, along the last axis, to sensors in their own."""
    reader = model.reader
    found = np.full((*values.shape[:-1], len(reader.names)), unread)
    found[..., reader.origins] = values[..., : len(reader.origins)] * model.checks.factor * model.spread
    found[..., reader.vocabulary.levels > 0] = np.nan
    return found


def _second_opinion(pilot: SensorPilot, gains: Array) -> tuple[Array, Array, Array]:
    """Each column's gain, and two standard errors of its response so far, as (lags, columns).

    The second takes the other columns' responses as known: twins leave each other's gain open, but not their lag.
    """
    groups, tuned = pilot.groups, pilot.tuned
    shares, sensors = np.exp(pilot.basis.design.typical), groups.sensors
    room = shares * ((_SIZEABLE**2 + gains**2) / np.bincount(sensors, shares))[sensors] / tuned.noise
    scales, is_own = np.sqrt(tuned.scales**2 + np.append(0, room)), sensors == sensors[:, None]
    moments = moments_of(pilot.lab.clocks, pilot.basis.design, pilot.lab.values, tuned.drift)
    both = [posterior(each, scales, tuned.drift, len(pilot.errors)) for each in (moments, moments * np.pad(is_own, 1))]
    so_far = np.pad(is_own & (groups.lags <= groups.lags[:, None]), [(0, 0), (1, 0)]) * scales
    variances = [both[0].noise * row_squares(each.factor.whiten(so_far.copy())) for each in both]
    # A sensor of little importance skips some lags, at which the last of its taps so far counts.
    taps = np.zeros((pilot.n_lags, pilot.n_sensors), np.intp)
    taps[groups.lags, sensors] = np.arange(len(sensors))
    together, apart = np.sqrt(variances)[:, np.maximum.accumulate(taps)]
    return np.bincount(sensors, both[0].gains[1:]), together, apart


def _feedback(pilot: SensorPilot, delay: float) -> Array:
    """For a column that moves in answer to the results, the gain at which its usual move equals the usual surprise.

    It is 0 for any other column.
    """
    times, readings = pilot.lab.times, pilot.averages[:, 0]
    answered = np.searchsorted(times, times + delay, "right")
    is_answered = answered < len(times)
    moves, surprises = readings[answered[is_answered]] - readings[is_answered], pilot.errors[is_answered]
    sizes, size = np.linalg.norm(moves, axis=0) + TINY_ROOT, np.linalg.norm(surprises) + TINY_ROOT
    is_steered = np.abs(surprises @ moves) / (size * sizes) > max(_ANSWERING, 4 / np.sqrt(len(moves) + 1))
    return is_steered * size / sizes


def influence_of(model: SensorModel, weights: Array, pilot: SensorPilot, survey: SensorSurvey) -> Influence:
    reader, timing, checks, gains = model.reader, model.timing, model.checks, weights.sum(axis=0)
    other_gains, errors, own_errors = _second_opinion(pilot, gains)
    feedback = _feedback(pilot, timing.delay)
    gain_errors = np.sqrt(errors[-1] ** 2 + (gains - other_gains) ** 2 + feedback**2)
    response = _response(weights, timing, timing.lags)
    lags = np.array([peak_lag(each, timing.lags, timing.step) for each in np.diff(response, axis=0, prepend=0).T])
    # A lag is known if the effect has surely come some time after it.
    later = np.searchsorted(timing.lags, 2 * lags + 2 * timing.step).clip(max=len(timing.lags) - 1)
    is_sure = np.abs(response) > np.maximum(1.5 * errors, 4 * own_errors)
    is_known = is_sure[later, np.arange(len(lags))]
    lags[(~is_known | (feedback > 0)) & (len(timing.lags) > 1)] = np.nan

    # A bent sensor's gain has the mean slope of its curve in it. Its error is not scaled, as that slope may be near 0.
    slopes = np.ones(len(gains))
    for column in checks.curved:
        readings = np.nan_to_num(survey.profiles[column].sampled)
        bent = checks.bent(column, readings)
        slopes[column] = _slope(bent - np.roll(bent, len(bent) // 4), readings - np.roll(readings, len(bent) // 4))
    gain_error, weights = by_sensor(model, gain_errors, np.inf), by_sensor(model, weights * slopes)
    variances, lag = checks.effect**2, np.full(len(reader.names), np.nan)
    order = np.argsort(variances)  # a category takes the lag of its most important level
    lag[reader.origins[order]] = lags[order]
    importance = np.bincount(reader.origins, variances, len(reader.names)) / (variances.sum() or 1)
    return Influence(importance, weights.sum(axis=0), lag, gain_error, weights)
