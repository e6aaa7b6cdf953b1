"""How a soft sensor that was fitted on the past would have done since."""

from typing import TYPE_CHECKING, Any

import numpy as np

from elmfast._axes import AS_TEXT
from elmfast._data.blocks import Block, thinned
from elmfast._data.rows import Rows
from elmfast._extras import import_extra
from elmfast._robust.judge import suspects_among
from elmfast._sensor.export import Export
from elmfast._sensor.figures import MOST_RESPONSES, Course, draw_errors, draw_responses, draw_trend
from elmfast._sensor.fit import SensorFit
from elmfast._sensor.frames import Library, estimate_columns, frame_of, times_like
from elmfast._sensor.habits import is_wild
from elmfast._sensor.lab import Lab
from elmfast._sensor.session import estimate
from elmfast._sensor.times import as_series, describe_time
from elmfast._types import Array

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_TREND_ROWS = 2000


def _stand_alone(values: Array, answers: Array) -> Array:
    """Whether each value is far from its estimate, by the judge of the other models, and from the next value too."""
    errors, steps = values - answers[:, 0], values - np.append(values[1:], answers[-1, 0])
    widths = answers[:, 2] - answers[:, 1]
    errors = np.where(np.abs(steps) < np.abs(errors), steps, errors)
    rows = Rows.of(Block.even(answers[:, :1].copy(), values[:, None]))
    return suspects_among(rows, errors[:, None], in_time=True) & (np.abs(errors) > 2 * widths)


def before_its_batch(record: Export, time: float) -> float:
    """The last row before the batch that goes on after this time, or the time itself if there is no such batch."""
    starts, following = np.flatnonzero(record.batch_starts()), np.searchsorted(record.times, time, "right")
    first = starts[starts <= following][-1]
    return float(record.times[first - 1]) if 0 < first < following else time


class Backtest:
    """Prints as a table of errors.

    Attributes
    ----------
    errors : frame
        `rmse`, `mae` and the 90% interval's `coverage`, over the samples after the start. "online" learns each lab
        value when it is known, and "frozen" none. "linear" is a ridge regression on the same lags. The values that look
        like typos count only in `rmse_with_typos`, `mae_with_typos` and `coverage_with_typos`.
    typos : times
        The samples of those values.
    trend : frame
        The online estimate as `predict` gives it, at each sample and at up to 2,000 rows, with the `lab` value.
    """

    def __init__(self, fitted: SensorFit, export: Export, lab: Lab, start: float, library: Library, name: str) -> None:
        model, later = fitted.model, export.times[export.times > start]
        self.name, self.start = name, describe_time(start, export.zoned)
        is_scored, is_usable = (lab.times > start) & (lab.times <= export.times[-1]), export.runs_at(lab.times)
        frozen = estimate(model, [fitted.state], export, lab.times[is_scored], kind="as sampled")
        # A sample of a plant that was down is as if it had not been taken.
        is_usable[is_scored] = ran = ~np.isnan(frozen[:, 0])
        is_usable |= np.isin(lab.times, fitted.used) & (lab.times <= start)
        lab, is_scored, frozen = lab.take(is_usable), is_scored[is_usable], frozen[ran]
        if not len((scored := lab.take(is_scored)).times):
            raise ValueError(f"No lab sample overlaps the running sensors after the start, {self.start}.")
        times = np.union1d(scored.times, thinned(later, _TREND_ROWS))
        answers, samples = estimate(model, [fitted.state], export, times, lab), np.searchsorted(times, scored.times)
        online = answers[samples]
        if model.timing.window:
            online = estimate(model, [fitted.state], export, scored.times, lab, "as sampled")
        is_typo = is_wild(lab.values) | np.isin(lab.times, fitted.rejected)
        is_typo[is_scored] |= _stand_alone(scored.values, online)
        is_typo[is_scored] &= not is_typo[is_scored].all()
        sound, is_sound = lab.take(~is_typo), ~is_typo[is_scored]
        self.n_scored, self.typos = len(scored.times), times_like(export.native_times, scored.times[~is_sound])
        last = sound.values[np.searchsorted(sound.known_at(model.timing.delay), scored.times, "right") - 1]
        rows = {"online": online[:, 0], "frozen": frozen[:, 0], "last lab value": last}
        rows |= {"linear, online": online[:, -1], "linear, frozen": frozen[:, -1]}
        sizes, table = np.abs(np.array(list(rows.values())) - scored.values), {}
        hits = np.full(sizes.shape, np.nan)
        hits[:2] = [(each[:, 1] <= scored.values) & (scored.values <= each[:, 2]) for each in (online, frozen)]
        for suffix, which in (("", is_sound), ("_with_typos", np.ones_like(is_sound))):
            table["rmse" + suffix] = np.sqrt(np.mean(sizes[:, which] ** 2, axis=1))
            table["mae" + suffix] = sizes[:, which].mean(axis=1)
            table["coverage" + suffix] = hits[:, which].mean(axis=1)
        self.errors, self._errors = (frame_of(each, "model", list(rows), table) for each in (library, "pandas"))
        values, native = np.full(len(times), np.nan), times_like(export.native_times, times)
        values[samples] = scored.values
        self.trend = frame_of(library, "time", native, estimate_columns(answers, model.reader) | {"lab": values})
        precedes_a_gap = np.diff(times) > 4 * max(model.timing.pause, np.ptp(times) / len(times))
        found = samples[is_sound], samples[~is_sound], scored.values[is_sound], online[is_sound]
        self._course, self._fitted = Course(native, answers, precedes_a_gap, *found), fitted

    def _title(self) -> str:
        typos = f", of which {len(self.typos):,} look like typos" * bool(len(self.typos))
        return f"Backtest on {self.n_scored:,} lab values after {self.start}{typos}"

    @property
    def _shown(self) -> Any:
        return self._errors if len(self.typos) else self._errors.iloc[:, :3]

    def __repr__(self) -> str:
        return f"{self._title()}\n{self._shown.to_string()}"

    def _repr_html_(self) -> str:
        return f"<p>{self._title()}</p>{self._shown._repr_html_()}"

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """The trend, the errors in time, the estimate against the lab, and the step responses.

        With `ax` it draws only the trend. It returns the trend's axes, and needs the extra ``plot``.
        """
        course = self._course._replace(times=np.array(as_series(self._course.times).to_list()))
        model, influence = self._fitted.model, self._fitted.influence
        if ax is None:
            figure = import_extra("matplotlib.pyplot", "plot").figure(figsize=(10, 8.5), layout="constrained")
            upper, lower = figure.add_gridspec(2, height_ratios=[5, 3])
            ax, in_time = upper.subgridspec(2, 1, height_ratios=[2, 1]).subplots(sharex=True)
            against, responses = lower.subgridspec(1, 2).subplots()
            figure.suptitle(self._title())
            draw_errors(in_time, against, course)
            draw_responses(responses, model, influence, np.argsort(-influence.importance)[:MOST_RESPONSES])
        draw_trend(ax, course, model, self._errors)
        ax.set_ylabel(self.name, **AS_TEXT)
        return ax
