"""What `SoftSensor.summary()` returns."""

from collections import Counter
from collections.abc import Hashable
from dataclasses import field
from typing import Annotated

import numpy as np

from elmfast._report.summary import MOST_LISTED, FitSummary, Printable
from elmfast._sensor.export import Export
from elmfast._sensor.filled import Filling
from elmfast._sensor.fit import SensorFit
from elmfast._sensor.times import describe_duration, describe_time
from elmfast._types import NO_INDICES, Array, Indices


class SensorSummary(FitSummary):
    """A `FitSummary` whose rows are the lab's, and whose errors come from replaying the later training samples.

    Attributes
    ----------
    last_value_rmse : float
        The error of the last lab value that was known when each sample was taken.
    gaps : dict
        For each sensor, the number of rows with no usable reading: blank, text, a failure code or wild.
    """

    last_value_rmse: float = np.nan
    names: Annotated[tuple[Hashable, ...], "sensors"] = ()
    n_gaps: Annotated[Indices, "sensors"] = field(default_factory=NO_INDICES.copy)

    __repr__ = Printable.__str__

    @property
    def gaps(self) -> dict[Hashable, int]:
        return dict(zip(self.names, self.n_gaps.tolist(), strict=True))

    def lines(self) -> list[tuple[str, str]]:
        held_out, linear, mean, _, *others = super().lines()
        counts = Counter(self.gaps)
        worst = ", ".join(f"{count:,} in {name}" for name, count in counts.most_common(MOST_LISTED) if count)
        gaps = "Gaps", f"{counts.total():,}: {worst}" if worst else "none"
        return [held_out, linear, ("  the last lab value's", f"{self.last_value_rmse:.4g}"), mean, gaps, *others]


def summarise(fitted: SensorFit, row_times: Array, filling: Filling, record: Export) -> SensorSummary:
    """`row_times` has the time of each of the user's lab rows, and NaN for a blank one."""
    model, replay = fitted.model, fitted.replay
    reader, timing = model.reader, model.timing
    n_gaps = np.zeros(len(reader.names), np.intp)
    n_gaps[reader.origins] = fitted.n_gaps
    step, interval, longest = map(describe_duration, (timing.step, timing.interval, timing.lags[-1]))
    findings: tuple[str, ...] = (f"Rows come every {step} and lab samples every {interval}. Lags reach {longest}.",)
    if filling:
        findings += (f"The lab column is filled {filling}, so only its real samples are used.",)
    if len(strays := record.strays):
        first = describe_time(strays[0], reader.zoned)
        findings += (f"Not tuned on, as they lie far from the others in time: {len(strays):,} rows, from {first} on.",)
    names, influence, checks = np.array(list(map(str, reader.names))), fitted.influence, model.checks
    is_copy, read = np.array([name in record.unread for name in reader.names]), names[reader.origins]
    is_idle = ~np.isin(np.arange(len(names)), np.append(reader.origins, record.passed_over)) & ~is_copy
    if len(record.passed_over):
        findings += (f"Of {len(names):,} sensors, only the {len(set(read)):,} that tell most of the results are read.",)
    listed = {
        "Left out, as they never move or are free text or dates": names[is_idle],
        "Left out, as they hold the lab's own results": names[is_copy],
        "Failure codes": [f"{code:g} in {name}" for name, code in zip(read, checks.code, strict=True) if code == code],
        "Failed well before the end, so rebuilt without a flag": read[checks.lost_since < np.inf],
        "Bent before their lags": read[checks.curved],
        "The record cannot tell the gain of": names[(influence.importance > 0.05) & influence.is_unsure],
    }
    findings += tuple(f"{what}: {', '.join(which)}." for what, which in listed.items() if len(which))
    if len(fitted.rejected):
        findings += (f"{len(fitted.rejected):,} lab values are far from what the sensors and the other samples say.",)
    is_rejected = np.isin(row_times, fitted.rejected)
    unused = np.flatnonzero(~np.isin(row_times, fitted.used) & ~np.isnan(row_times) & ~is_rejected)
    ours, linear, last, mean = (model.spread * float(np.sqrt(np.mean(errors**2))) for errors in replay[:-1])
    errors = {"held_out_rmse": ours, "linear_rmse": linear, "last_value_rmse": last, "mean_rmse": mean}
    return SensorSummary(
        np.flatnonzero(is_rejected), unused, "record", findings, names=reader.names, n_gaps=n_gaps, **errors
    )
