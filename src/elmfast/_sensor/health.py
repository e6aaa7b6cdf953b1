"""What `SoftSensor.health()` returns."""

from collections.abc import Hashable
from datetime import timedelta

import numpy as np

from elmfast._ext.sensing import ALARM
from elmfast._report.summary import Printable
from elmfast._robust.correntropy import REJECTED
from elmfast._sensor.session import Session
from elmfast._sensor.times import SECOND, describe_duration

_RECENT = 30  # results
_MOST_TYPOS = 0.1  # of those. If more were not believed, the fault is the sensor's


class Health(Printable):
    """How a soft sensor is doing. The errors are NaN if there is no recent result.

    Attributes
    ----------
    n_results : int
        The recent results that are scored: up to 30, without the odd one that was not believed.
    rmse, bias, coverage : float
        Of the estimates that were made for those. The bias is positive if the lab reads higher.
    lab_age : timedelta
        From the last sample that was learned to the last row.
    failed : list
        The sensors that have failed, also those that do not matter.
    needs_refit : bool
        Whether the errors have become clearly larger than they were in the fit.
    """

    n_results: int
    rmse: float
    bias: float
    coverage: float
    lab_age: timedelta
    failed: list[Hashable]
    needs_refit: bool

    __repr__ = Printable.__str__

    def lines(self) -> list[tuple[str, str]]:
        return [
            ("Recent results", str(self.n_results)),
            ("RMSE", f"{self.rmse:.3g}"),
            ("Bias", f"{self.bias:+.3g} (lab less estimate)"),
            ("90% interval held", f"{self.coverage:.0%}"),
            ("Last sample", describe_duration(self.lab_age.total_seconds() * SECOND) + " ago"),
            ("Failed sensors", ", ".join(map(str, self.failed)) or "none"),
            ("Needs a refit", "yes: the errors have grown since the fit" if self.needs_refit else "no"),
        ]


def health_of(session: Session) -> Health:
    (tracker, verdicts), model, monitor = session.foreseen(), session.model, session.monitor
    # Older results are kept for a while too, but for how long depends on when the sensor was loaded.
    newest = tracker.recent[tracker.newest, 0]
    times = sorted(time for time in verdicts if time > newest - model.timing.lateness)[-_RECENT:]
    _, errors, weights, misses = np.reshape([(*verdicts[time][0], verdicts[time][1]) for time in times], (-1, 4)).T
    counts = (weights >= REJECTED) | (np.sum(weights < REJECTED) > _MOST_TYPOS * len(times))
    with np.errstate(invalid="ignore"):
        square, bias, coverage = (np.array([errors**2, errors, 1 - misses]) @ counts / counts.sum()).tolist()
    failed = dict.fromkeys(model.reader.names[k] for k in model.reader.origins[monitor.failing_since() < np.inf])
    age = timedelta(microseconds=max(monitor.clock - newest, 0))
    return Health(int(counts.sum()), square**0.5, bias, coverage, age, list(failed), tracker.alarm > ALARM)
