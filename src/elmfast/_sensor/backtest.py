"""How a soft sensor that was fitted on the past would have done since."""

from typing import TYPE_CHECKING, Any

import numpy as np

from elmfast._axes import AS_TEXT, label_times, new_axes
from elmfast._data.blocks import Block, thinned
from elmfast._data.rows import Rows
from elmfast._robust.judge import suspects_among
from elmfast._sensor.export import Export
from elmfast._sensor.fit import SensorFit
from elmfast._sensor.frames import Library, estimate_columns, frame_of, times_like
from elmfast._sensor.habits import sound_range
from elmfast._sensor.lab import Lab
from elmfast._sensor.session import estimate
from elmfast._sensor.times import as_series, describe_time
from elmfast._types import Array

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_TREND_ROWS = 2000
_EDGE = 0.02  # of the axes, where the marks of flagged rows and of typos stand


def _stand_alone(values: Array, answers: Array) -> Array:
    """Whether each value is far from its estimate, by the judge of the other models, and from the next value too."""
    errors, steps = values - answers[:, 0], values - np.append(values[1:], answers[-1, 0])
    widths = answers[:, 2] - answers[:, 1]
    errors = np.where(np.abs(steps) < np.abs(errors), steps, errors)
    rows = Rows.of(Block.even(answers[:, :1].copy(), values[:, None]))
    return suspects_among(rows, errors[:, None], in_time=True) & (np.abs(errors) > 2 * widths)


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
        is_scored = (lab.times > start) & (lab.times <= export.times[-1])
        if not len((scored := lab.take(is_scored)).times):
            raise ValueError(f"No lab sample overlaps the sensors after the start, {self.start}.")
        times = np.union1d(scored.times, thinned(later, _TREND_ROWS))
        answers, samples = estimate(model, [fitted.state], export, times, lab), np.searchsorted(times, scored.times)
        online, frozen = answers[samples], estimate(model, [fitted.state], export, scored.times)
        lowest, highest = sound_range(lab.values)
        is_typo = (lab.values < lowest) | (lab.values > highest) | np.isin(lab.times, fitted.rejected)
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
        values = np.full(len(times), np.nan)
        values[samples] = scored.values
        self._times, self._stale, self._typo_rows = times, model.timing.stale, samples[~is_sound]
        self._native_times = times_like(export.native_times, times)
        self.trend = frame_of(
            library, "time", self._native_times, estimate_columns(answers, model.reader) | {"lab": values}
        )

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
        """The online estimate with its band, the lab values and the flagged rows. Needs the extra ``plot``."""
        ax, times = new_axes(ax, figsize=(9, 3.6)), np.array(as_series(self._native_times).to_list())
        column: dict[str, Any] = {name: np.asarray(self.trend[name]) for name in ("lab", "in_domain", "suspect")}
        # Lines break where the rows do.
        breaks = 1 + np.flatnonzero(np.diff(self._times) > max(self._stale, 4 * np.median(np.diff(self._times))))
        along = np.insert(times, breaks, times[breaks])
        line, lower, upper = (np.insert(self.trend[name], breaks, np.nan) for name in ("estimate", "lower", "upper"))
        (rmse, _, last, *_), coverage = self._errors["rmse"], self._errors["coverage"].iloc[0]
        ax.plot(along, line, color="C0", linewidth=1, label=f"estimate, RMSE {rmse:.3g}")
        ax.fill_between(along, lower, upper, alpha=0.25, linewidth=0, label=f"90% interval, holding {coverage:.0%}")
        values = column["lab"].copy()
        values[self._typo_rows] = np.nan  # they would set the scale
        ax.plot(times, values, ".", color="k", label=f"lab (its last value: RMSE {last:.3g})")
        if len(typos := times[self._typo_rows]):
            ax.plot(typos, np.full(len(typos), 1 - _EDGE), "kx", transform=ax.get_xaxis_transform(), label="typo")
        if (flagged := ~column["in_domain"]).any():
            names = [str(name) for name in column["suspect"][flagged] if name is not None and name == name]
            label = "flagged" + (f", mostly {max(sorted(set(names)), key=names.count)}" if names else "")
            strip: dict[str, Any] = {"transform": ax.get_xaxis_transform(), "color": "C3", "label": label}
            ax.plot(times[flagged], np.full(flagged.sum(), _EDGE), "|", **strip)
        label_times(ax)
        ax.set_ylabel(self.name, **AS_TEXT)
        ax.margins(x=0)
        legend = ax.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=5, frameon=False, fontsize="small")
        legend.get_texts()[-1].set(**AS_TEXT)
        return ax
