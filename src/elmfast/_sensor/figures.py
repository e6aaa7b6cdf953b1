"""The panels of a backtest's figure. `elmfast.plot` draws the step responses too."""

from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from elmfast._axes import AS_TEXT, label_times
from elmfast._ext.sensing import DEGRADED, DOWN, GOOD
from elmfast._sensor.influence import Influence
from elmfast._sensor.model import SensorModel
from elmfast._sensor.times import describe_duration, unit_for
from elmfast._types import Array, Indices

if TYPE_CHECKING:
    from matplotlib.axes import Axes

ABOVE: dict[str, Any] = {
    "loc": "lower center",
    "bbox_to_anchor": (0.5, 1),
    "ncols": 3,
    "frameon": False,
    "fontsize": "small",
}
MOST_RESPONSES = 6
_EDGE = 0.02  # of the axes, where the marks of flagged rows and of typos stand


class Course(NamedTuple):
    """What a backtest found. The answers are the engine's."""

    times: Array  # as the user's objects
    answers: Array
    follows_a_gap: Array
    samples: Indices  # among the times, without those that look like typos
    typos: Indices
    values: Array  # of the samples
    sampled: Array  # the answers for them, which differ from the live ones if they are composites


def draw_trend(ax: "Axes", course: Course, model: SensorModel, labels: list[str]) -> None:
    """The labels are the estimate's, the interval's and the lab's."""
    times, answers, follows_a_gap, samples, typos, values, sampled = course
    # Lines break where the rows do.
    breaks = np.flatnonzero(follows_a_gap)
    along, (line, lower, upper) = np.insert(times, breaks, times[breaks]), np.insert(answers, breaks, np.nan, 0).T[:3]
    ax.plot(along, line, color="C0", linewidth=1, label=labels[0])
    ax.fill_between(along, lower, upper, alpha=0.25, linewidth=0, label=labels[1])
    ax.plot(times[samples], values, "k.", markersize=4, label=labels[2])
    strip: dict[str, Any] = {"transform": ax.get_xaxis_transform()}
    if (is_stop := (answers[:-1, 3] == DOWN) | follows_a_gap[1:]).any():
        spans = np.repeat(times, 2)[1:-1]
        ax.fill_between(spans, 0, 1, np.repeat(is_stop, 2), color="0.88", linewidth=0, label="down or no rows", **strip)
    if len(typos):
        ax.plot(times[typos], np.full(len(typos), 1 - _EDGE), "kx", label="typo", **strip)
    if (is_flagged := answers[:, 3] == DEGRADED).any():
        blamed = model.reader.suspects[np.bincount(1 + answers[is_flagged, 4].astype(np.intp)).argmax()]
        label = "flagged" + f", mostly {blamed}" * (blamed is not None)
        ax.plot(times[is_flagged], np.full(is_flagged.sum(), _EDGE), "|", color="C3", label=label, **strip)
    # The samples and the good rows set the scale. So a stop does not, even if nobody has declared it.
    usual = np.append(sampled[:, 1:3], answers[answers[:, 3] == GOOD, 1:3])
    seen = np.concatenate([values, sampled[:, 0], np.quantile(usual, [0.02, 0.98])])
    ax.set_ylim(seen.min() - (margin := np.ptp(seen) / 8 or 1), seen.max() + margin)
    ax.margins(x=0)
    label_times(ax)
    ax.legend(**ABOVE).get_texts()[-1].set(**AS_TEXT)


def draw_errors(in_time: "Axes", against: "Axes", course: Course) -> None:
    times, values, (estimates, lower, upper) = course.times[course.samples], course.values, course.sampled.T[:3]
    in_time.vlines(times, lower - estimates, upper - estimates, alpha=0.2, linewidth=1)
    is_missed = (values < lower) | (values > upper)
    for which, style in ((~is_missed, "C0."), (is_missed, "C3.")):
        in_time.plot(times[which], (values - estimates)[which], style, markersize=4)
        against.plot(values[which], estimates[which], style, markersize=4)
    in_time.axhline(0, color="0.4", linewidth=1)
    in_time.set_ylim(np.array([-1.15, 1.15]) * (np.abs(values - estimates).max() or 1))
    in_time.set_ylabel("lab less estimate")
    against.axline((values[0], values[0]), slope=1, color="0.4", linewidth=1, linestyle="--")
    against.set(xlabel="lab (red: outside its interval)", ylabel="estimate")


def describe_gain(found: Influence, sensor: int) -> str:
    gain, error, lag = found.gain[sensor], found.gain_error[sensor], found.lag[sensor]
    if np.isnan(gain):
        return "a category"
    return (
        f"{gain:+.2g}" + f" ± {error:.2g}" * int(error == error) + f" after {describe_duration(lag)}" * int(lag == lag)
    )


def draw_responses(ax: "Axes", model: SensorModel, found: Influence, sensors: Indices) -> "Axes":
    shown = [k for k in sensors if np.nan_to_num(found.gain[k])]
    elapsed, responses = found.response(model.timing)
    unit, length = unit_for(elapsed[-1])
    for place, k in enumerate(shown, 1):
        curve = responses[:, k] * (deviation := 1 / model.checks.factor[model.reader.origins == k][0])
        label = f"{model.reader.names[k]}: {describe_gain(found, k)}"
        (line,) = ax.plot(elapsed / length, curve, ":" if found.is_unsure[k] else "-", label=label)
        end = elapsed[-1] / length * (1 + place / 100)
        ax.errorbar(end, curve[-1], found.gain_error[k] * deviation, color=line.get_color(), marker=".")
    ax.axhline(0, color="0.4", linewidth=1)
    ax.set(xlabel=f"time since the step ({unit})", ylabel="for a step of one deviation")
    if shown:
        legend = ax.legend(
            title="gain for one unit", loc="center left", bbox_to_anchor=(1, 0.5), frameon=False, fontsize="small"
        )
        for text in legend.get_texts():
            text.set(**AS_TEXT)
    return ax
