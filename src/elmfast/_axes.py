"""What every figure needs of matplotlib."""

from typing import TYPE_CHECKING, Any

from elmfast._extras import import_extra
from elmfast._types import Array

if TYPE_CHECKING:
    from matplotlib.axes import Axes


# Users' names are text, also with dollar signs, which matplotlib would read as mathematics.
AS_TEXT: dict[str, Any] = {"parse_math": False, "usetex": False}
GUIDE: dict[str, Any] = {"color": "0.4", "linewidth": 1}  # a line that only guides the eye
ABOVE: dict[str, Any] = {"loc": "lower center", "bbox_to_anchor": (0.5, 1), "ncols": 3}  # a legend's place


def new_axes(ax: "Axes | None", **figure: Any) -> "Axes":
    """Those that the user gave, or else a new figure's."""
    return import_extra("matplotlib.pyplot", "plot").subplots(layout="constrained", **figure)[1] if ax is None else ax


def label_times(ax: "Axes") -> bool:
    """Shorten the dates along x, which overlap in full. False if x is not a time."""
    dates, locator = import_extra("matplotlib.dates", "plot"), ax.xaxis.get_major_locator()
    if is_time := isinstance(locator, dates.DateLocator):
        ax.xaxis.set_major_formatter(dates.ConciseDateFormatter(locator, locator.tz))
    return is_time


def add_legend(ax: "Axes", **place: Any) -> "Axes":
    if any(ax.get_legend_handles_labels()):
        for text in ax.legend(fontsize="small", **place).get_texts():
            text.set(**AS_TEXT)
    return ax


def draw_hits(ax: "Axes", x: Array, y: Array, is_inside: Array, label: str = "") -> None:
    """Points, which are red if their interval has missed."""
    ax.plot(x[is_inside], y[is_inside], "C0.", label=label)
    if not is_inside.all():
        ax.plot(x[~is_inside], y[~is_inside], "C3.", label="outside its interval")
