"""A soft sensor from format 2 to format 3. On sound rows it gives the same estimates; its checks become today's."""

from dataclasses import replace
from typing import Any

import numpy as np

from elmfast._ext.sensing import MONITOR_ROWS, Front
from elmfast._sensor.blend import mean_gains
from elmfast._sensor.checks import NO_CURVES, WITNESS
from elmfast._sensor.features import Features
from elmfast._sensor.influence import by_sensor, probe
from elmfast._sensor.session import Session
from elmfast._types import Array

_DROPPED_ROWS = [6, 8]  # of the monitor's state


def _with_columns(table: Array, *values: float) -> Array:
    return np.hstack([table, np.tile(values, (len(table), 1))])


def upgrade_fields(name: str, fields: dict[str, Any]) -> None:
    """In place, for the record of this name."""
    if name == "Timing":
        fields["pause"] = fields["step"]
    if name == "Checks":
        # The range held a margin of half its width on each side. A sensor that mostly stood still had a long limit.
        margin, still = (fields["high"] - fields["low"]) / 4, fields.pop("still_time")
        is_noisy = (fields.pop("still_rows") <= 64) & (fields["patience"] < np.inf)
        fields["low"], fields["high"] = fields["low"] + margin, fields["high"] - margin
        fields["still"], fields["rests"] = np.where(is_noisy, still, np.inf), ~is_noisy
        fields["limit"] = np.where(fields["precision"].diagonal() > WITNESS, fields["limit"], np.inf)
        fields["code"], (fields["curved"], fields["curves"]) = margin * np.nan, NO_CURVES
        fields["lost_since"] = np.full(len(margin), np.inf)
        del fields["fence"], fields["jump_limit"], fields["leap"]
    if name == "Members":
        bends = fields.pop("bends")
        fields["warps"] = np.column_stack(np.broadcast_arrays(bends, 0.05, fields.pop("tops"), 1))
    if name == "Blend":
        fields["widths"], fields["narrowing"] = np.column_stack([fields["widths"]] * 2), np.ones(len(fields["ages"]))
    if name == "SensorState":
        fields["monitor"] = monitor = np.delete(fields["monitor"], _DROPPED_ROWS, axis=0)[:MONITOR_ROWS]
        monitor[[4, 6]] = 0  # no leap and no contradiction is on record
        # No excess was measured, and there were no batches.
        fields["history"] = _with_columns(fields["history"], 0.0)
        fields["results"] = _with_columns(fields["results"], 0.0, -np.inf)
    if name == "Influence":
        fields["gain_error"], fields["weights"] = fields["gain"] * np.nan, None


def upgraded(fitted: dict[str, Any]) -> dict[str, Any]:
    """The fields that differ from its attributes. The step response is measured on the rows that it had kept."""
    model, state = fitted["chain_"], fitted["state_"]
    session, times = Session(model, state), state.history[:, 0].copy()
    front = Front(
        session.monitor, session.history, Features.averages(model.timing, len(model.checks.center)), state.marks
    )
    averages = front.run(times[:0], times[:0], times)[:, 2:].copy()
    gains = mean_gains(model.members, model.blend, session.tracker)
    weights = probe(model, gains, times, averages.reshape(len(times), len(model.timing.lags), -1))[1]
    influence = replace(fitted["influence_"], weights=by_sensor(model, weights))
    return {"model": model, "influence": influence, "live_states": tuple(filter(None, [fitted.get("live_state_")]))}
