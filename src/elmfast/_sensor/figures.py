"""The panels of a backtest's figure. `elmfast.plot` draws the step responses too."""

from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from elmfast._axes import ABOVE, GUIDE, add_legend, draw_hits, label_times
from elmfast._ext.sensing import DEGRADED, DOWN, GOOD
from elmfast._sensor.influence import Influence
from elmfast._sensor.model import SensorModel
from elmfast._sensor.times import describe_duration, unit_for
from elmfast._types import Array, Indices

if TYPE_CHECKING:
    from matplotlib.axes import Axes

MOST_RESPONSES = 6
_EDGE = 0.02  # of the axes, where the marks of flagged rows and of typos stand


class Course(NamedTuple):
    """What a backtest found. The answers are the engine's."""

    times: Array  # as the user's objects
    answers: Array
    precedes_a_gap: Array  # for each time but the last
    samples: Indices  # among the times, without those that look like typos
    typos: Indices
    values: Array  # of the samples
    sampled: Array  # the answers for them, which differ from the live ones if they are composites


def draw_trend(ax: "Axes", course: Course, model: SensorModel, errors: Any) -> None:
    """`errors` is the backtest's table, as a pandas frame."""
    times, (estimate, lower, upper, status, suspects, _), rmse = course.times, course.answers.T, errors["rmse"]
    strip = ax.get_xaxis_transform()

    def mark(which: Array, height: float, style: str, label: str) -> None:
        if len(marked := times[which]):
            ax.plot(marked, np.full(len(marked), height), style, label=label, transform=strip)

    ax.plot(times, estimate, linewidth=1, label=f"estimate, RMSE {rmse['online']:.3g}")
    ax.fill_between(times, lower, upper, alpha=0.25, label=f"90% interval, holding {errors.coverage['online']:.0%}")
    if (is_stop := (status[:-1] == DOWN) | course.precedes_a_gap).any():
        # The shade lies over the line that bridges a gap.
        spans, is_shaded = times.repeat(2)[1:-1], is_stop.repeat(2)
        ax.fill_between(spans, 0, 1, is_shaded, color="0.88", zorder=2, label="down or no rows", transform=strip)
    ax.plot(times[course.samples], course.values, "k.", label=f"lab (its last value: RMSE {rmse.iloc[2]:.3g})")
    mark(course.typos, 1 - _EDGE, "kx", "typo")
    blamed = model.reader.suspects[np.bincount(1 + suspects[status == DEGRADED].astype(np.intp), minlength=1).argmax()]
    mark(status == DEGRADED, _EDGE, "C3|", "flagged" if blamed is None else f"flagged, mostly {blamed}")
    # The samples and the good rows set the scale. So a stop does not, even if nobody has declared it.
    usual = np.append(course.sampled[:, 1:3], course.answers[status == GOOD, 1:3])
    seen = np.concatenate([course.values, course.sampled[:, 0], np.quantile(usual, [0.02, 0.98])])
    ax.set_ylim(seen.min() - (margin := np.ptp(seen) / 8 or 1), seen.max() + margin)
    label_times(ax)
    add_legend(ax, **ABOVE)


def draw_errors(in_time: "Axes", against: "Axes", course: Course) -> None:
    times, values, (estimates, lower, upper, *_) = course.times[course.samples], course.values, course.sampled.T
    is_inside = (lower <= values) & (values <= upper)
    draw_hits(in_time, times, values - estimates, is_inside)
    in_time.set(ylabel="lab less estimate", ylim=in_time.get_ylim())  # a very wide interval sets no scale
    in_time.vlines(times, lower - estimates, upper - estimates, alpha=0.2)
    in_time.axhline(0, **GUIDE)
    draw_hits(against, values, estimates, is_inside)
    against.axline((values[0], values[0]), slope=1, **GUIDE)
    against.set(xlabel="lab (red: outside its interval)", ylabel="estimate")


def describe_gain(found: Influence, sensor: int) -> str:
    gain, error, lag = found.gain[sensor], found.gain_error[sensor], found.lag[sensor]
    if np.isnan(gain):
        return "a category"
    text = f"{gain:+.2g}" if np.isnan(error) else f"{gain:+.2g} ± {error:.2g}"
    return text if np.isnan(lag) else f"{text} after {describe_duration(lag)}"


def draw_responses(ax: "Axes", model: SensorModel, found: Influence, sensors: Indices) -> "Axes":
    elapsed, responses = found.response(model.timing)
    unit, length = unit_for(elapsed[-1])
    for place, k in enumerate(sensors[np.nan_to_num(found.gain[sensors]) != 0], 1):
        deviation = 1 / model.checks.factor[model.reader.origins == k][0]
        curve, label = responses[:, k] * deviation, f"{model.reader.names[k]}: {describe_gain(found, k)}"
        (line,) = ax.plot(elapsed / length, curve, ":" if found.is_unsure[k] else "-", label=label)
        end = elapsed[-1] / length * (1 + place / 100)  # the bars stand side by side
        ax.errorbar(end, curve[-1], found.gain_error[k] * deviation, color=line.get_color(), marker=".")
    ax.axhline(0, **GUIDE)
    ax.set(xlabel=f"time since the step ({unit})", ylabel="for a step of one deviation")
    return add_legend(ax, title="gain for one unit", loc="center left", bbox_to_anchor=(1, 0.5))
