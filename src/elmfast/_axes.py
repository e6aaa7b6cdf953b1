"""What every figure needs of matplotlib."""

from typing import TYPE_CHECKING, Any

from elmfast._extras import import_extra

if TYPE_CHECKING:
    from matplotlib.axes import Axes


# Users' names are text, also with dollar signs, which matplotlib would read as mathematics.
AS_TEXT: dict[str, Any] = {"parse_math": False, "usetex": False}


def new_axes(ax: "Axes | None", **figure: Any) -> "Axes":
    """Those that the user gave, or else a new figure's."""
    return import_extra("matplotlib.pyplot", "plot").subplots(layout="constrained", **figure)[1] if ax is None else ax


def label_times(ax: "Axes") -> bool:
    """Shorten the dates along x, which overlap in full. False if x is not a time."""
    dates, locator = import_extra("matplotlib.dates", "plot"), ax.xaxis.get_major_locator()
    if is_time := isinstance(locator, dates.DateLocator):
        ax.xaxis.set_major_formatter(dates.ConciseDateFormatter(locator, locator.tz))
    return is_time
