"""Results as frames of the user's own library."""

from typing import Any, Literal, TypeAlias

import narwhals.stable.v2 as nw
import numpy as np

from elmfast._data.cells import as_frame
from elmfast._ext.sensing import GOOD, OUTPUTS, STATUSES
from elmfast._sensor.reader import SensorReader
from elmfast._sensor.session import Estimate
from elmfast._sensor.times import as_series, read_times
from elmfast._types import Array

Library: TypeAlias = Literal["pandas", "polars", "pyarrow"]


def library_of(sensors: Any) -> Library:
    return as_frame(sensors).implementation.value


def _unused_name(name: Any, columns: dict[Any, Any]) -> Any:
    return _unused_name(name + "_", columns) if name in columns else name


def frame_of(library: Library, label: Any, keys: Any, columns: dict[Any, Any]) -> Any:
    """The keys become a pandas frame's index, and the first column of any other."""
    if library == "pandas":
        import pandas as pd

        return pd.DataFrame(columns, index=pd.Index(keys, name=label, tupleize_cols=False))
    frame = nw.from_dict({_unused_name(label, columns): keys, **columns}, backend=library)
    # A column of nothing but gaps would have no type.
    texts = (name for name in ("suspect", "status") if isinstance(columns.get(name), list))
    return frame.with_columns(nw.col(name).cast(nw.String) for name in texts).to_native()


def times_like(native: Any, microseconds: Array) -> Any:
    """In the library and the zone of these native times."""
    model = as_series(native)
    times = nw.new_series("time", microseconds.astype("M8[us]"), backend=model.implementation)
    if model.implementation.is_pandas() and (zone := getattr(model[0], "tzinfo", None)):  # it may have no name
        return times.to_native().dt.tz_localize("UTC").dt.tz_convert(zone)
    if zone := getattr(model.dtype, "time_zone", None):
        # Unlike a conversion, a cast needs no database of zones, which PyArrow may lack on Windows.
        times = times.cast(nw.Int64).cast(nw.Datetime("us", zone))
    return times.to_native()


def time_labels(native: Any, microseconds: Array) -> Any:
    """The keys of a frame for these times. The user's own serve if they are the same."""
    is_same = len(native) == len(microseconds) and np.array_equal(read_times(native, "times")[0], microseconds)
    return native if is_same else times_like(native, microseconds)


def estimate_columns(answers: Array, reader: SensorReader) -> dict[str, Any]:
    """From the engine's answers."""
    estimate, lower, upper, status, suspects, _ = answers.T
    suspect = [reader.suspects[k] for k in (1 + suspects.astype(np.intp)).tolist()]
    statuses = np.array(STATUSES, object)[status.astype(np.intp)].tolist()
    return Estimate(estimate, lower, upper, status == GOOD, suspect, statuses)._asdict()


def contribution_columns(answers: Array, reader: SensorReader) -> dict[Any, Any]:
    """From the engine's explained answers."""
    estimate, parts = answers[:, 0], np.ascontiguousarray(answers[:, OUTPUTS : OUTPUTS + len(reader.origins)].T)
    # An idle sensor has no part, but that too is unknown while the plant is down.
    columns = {name: sum(parts[place], 0 * estimate) for name, (place, _) in reader.places.items()}
    return columns | {_unused_name("lab", columns): estimate - parts.sum(axis=0)}
