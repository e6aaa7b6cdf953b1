"""How a soft sensor that was fitted on the past would have done since."""

from typing import TYPE_CHECKING, Any

import numpy as np

from elmfast._axes import AS_TEXT, label_times, new_axes
from elmfast._data.rows import evenly
from elmfast._sensor.checks import sound_range
from elmfast._sensor.export import Export
from elmfast._sensor.fit import Fitted
from elmfast._sensor.frames import Library, estimate_columns, frame_of, times_like
from elmfast._sensor.lab import Lab
from elmfast._sensor.session import estimate
from elmfast._sensor.times import as_series, describe_time

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_TREND_ROWS = 2000


class Backtest:
    """Prints as a table of errors.

    Attributes
    ----------
    errors : frame
        `rmse`, `mae` and the 90% interval's `coverage`, over the samples after the start. "online" learns each lab
        value when it is known, and "frozen" none. "linear" is a ridge regression on the same lags.
    trend : frame
        The online estimate as `predict` gives it, at each sample and at up to 2,000 rows, with the `lab` value.
    """

    def __init__(self, fitted: Fitted, export: Export, lab: Lab, start: float, library: Library, name: str) -> None:
        model, later = fitted.model, export.times[export.times > start]
        self.name, self.start = name, describe_time(start, export.zoned)
        # A typing error would swamp every model's score alike.
        lowest, highest = sound_range(lab.values)
        sound = lab.take((lowest <= lab.values) & (lab.values <= highest))
        scored = sound.take((sound.times > start) & (sound.times <= export.times[-1]))
        if not len(scored.times):
            raise ValueError(f"No lab sample overlaps the sensors after the start, {self.start}.")
        self.n_scored, self.n_wild = len(scored.times), int(np.sum(np.setdiff1d(lab.times, sound.times) > start))
        times = np.union1d(scored.times, later[evenly(len(later), _TREND_ROWS)])
        answers, samples = estimate(model, [fitted.state], export, times, lab), np.searchsorted(times, scored.times)
        online, frozen = answers[samples], estimate(model, [fitted.state], export, scored.times)
        last = sound.values[np.searchsorted(sound.known_at(model.timing.delay), scored.times, "right") - 1]
        rows = {"online": online[:, 0], "frozen": frozen[:, 0], "last lab value": last}
        rows |= {"linear, online": online[:, 5], "linear, frozen": frozen[:, 5]}
        sizes = np.abs(np.array(list(rows.values())) - scored.values)
        covered = [np.mean((each[:, 1] <= scored.values) & (scored.values <= each[:, 2])) for each in (online, frozen)]
        table = {"rmse": np.sqrt(np.mean(sizes**2, axis=1)), "mae": sizes.mean(axis=1)}
        table["coverage"] = np.append(covered, [np.nan] * 3)
        self.errors, self._errors = (frame_of(each, "model", list(rows), table) for each in (library, "pandas"))
        values = np.full(len(times), np.nan)
        values[samples] = scored.values
        self._times, self._stale = times, model.timing.stale
        self._native_times = times_like(export.native_times, times)
        self.trend = frame_of(
            library, "time", self._native_times, estimate_columns(answers, model.reader) | {"lab": values}
        )

    def _title(self) -> str:
        wild = f", leaving out {self.n_wild:,} wild ones" * bool(self.n_wild)
        return f"Backtest on {self.n_scored:,} lab values after {self.start}{wild}"

    def __repr__(self) -> str:
        return f"{self._title()}\n{self._errors}"

    def _repr_html_(self) -> str:
        return f"<p>{self._title()}</p>{self._errors._repr_html_()}"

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
        ax.plot(times, column["lab"], ".", color="k", markersize=4, label=f"lab (its last value: RMSE {last:.3g})")
        if (flagged := ~column["in_domain"]).any():
            names = [str(name) for name in column["suspect"][flagged] if name is not None and name == name]
            label = "flagged" + (f", mostly {max(sorted(set(names)), key=names.count)}" if names else "")
            strip: dict[str, Any] = {"transform": ax.get_xaxis_transform(), "color": "C3", "label": label}
            ax.plot(times[flagged], np.full(flagged.sum(), 0.02), "|", **strip)
        label_times(ax)
        ax.set_ylabel(self.name, **AS_TEXT)
        ax.margins(x=0, y=0.08)
        legend = ax.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=4, frameon=False, fontsize="small")
        legend.get_texts()[-1].set(**AS_TEXT)
        return ax
