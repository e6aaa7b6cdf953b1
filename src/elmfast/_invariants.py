"""Check values against their annotations, so that a model from a file is safe to hand to compiled code.

An annotation may give a shape, as names of lengths. Within one record a name stands for one length, which its first
use fixes. "inputs" and "outputs" are the model's, and are handed down to the records that it holds.

    Annotated[Array, "inputs nodes"]     finite float64 numbers of that shape
    Annotated[Array, "rows?", np.bool_]  any values of that type; a name that ends in "?" may be 0
    Annotated[Array, "* inputs+1"]       any length, and a sum of known lengths
    Annotated[int, "rows"]               the length itself
    Annotated[tuple[Term, ...], "terms"] a tuple of that length
    Annotated[Stage, "inputs nodes"]     a stage that maps so many columns to so many, as a matrix would
    Annotated[Schema, "columns inputs"]  a record whose "inputs" and "outputs" are these lengths

An annotation may end with an interval that holds every value. Its ends are numbers or lengths.

    Annotated[float, "(0, 1]"]
    Annotated[Indices, "outputs", "[0, inputs)"]

Whatever those cannot say goes in the record's `check` method.
"""

from functools import cache
from numbers import Integral, Real
from types import UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin, get_type_hints

import numpy as np

from elmfast._ext.columns import all_finite
from elmfast._records import Record, Sizes
from elmfast._types import Array, Indices

_CLASSES = {Array: np.ndarray, Indices: np.ndarray, Any: object, float: Real, int: Integral, bool: bool | np.bool_}


def require(holds: Any, fault: str) -> None:
    if not holds:
        raise ValueError(fault)


@cache
def _annotations(kind: Any) -> dict[str, Any]:
    return get_type_hints(kind, include_extras=True)


@cache
def _options(annotation: Any, axes: str = "", dtype: Any = None, interval: str = "") -> list[tuple[Any, ...]]:
    """For each member of a union: its class and its arguments, its axes, the type of its entries, and their range."""
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin is Annotated:
        return _options(*arguments[:-1], interval=last) if "," in str(last := arguments[-1]) else _options(*arguments)
    if origin in (Union, UnionType):
        return [option for member in arguments for option in _options(member, axes, dtype, interval)]
    kind = _CLASSES.get(annotation, origin or annotation)
    return [(kind, arguments, axes.split(), np.integer if annotation == Indices else dtype, interval)]


def _value_of(terms: str, sizes: Sizes) -> float:
    return sum(sizes[term] if term in sizes else float(term) for term in terms.split("+"))


def _match(what: str, shape: tuple[int, ...], axes: list[str], sizes: Sizes) -> None:
    require(len(shape) == len(axes), f"{what} has shape {shape}, not ({', '.join(axes)})")
    for axis, length in zip(axes, shape, strict=True):
        if axis != "*":
            is_known = "+" in axis or axis.isdigit()
            wanted = _value_of(axis, sizes) if is_known else sizes.setdefault(axis.rstrip("?"), length)
            require(length == wanted, f"{what} has shape {shape}, but the model has {wanted:.0f} {axis}")
            require(length > 0 or (length == 0 and axis.endswith("?")), f"{what} has no {axis}")


def _check_range(what: str, value: Any, interval: str, sizes: Sizes) -> None:
    low, high = (_value_of(end, sizes) for end in interval[1:-1].split(", "))
    above, below = value >= low if "[" in interval else value > low, value <= high if "]" in interval else value < high
    require(np.all(above & below), f"{what} is not in {interval}")


def _check_value(what: str, value: Any, annotation: Any, sizes: Sizes) -> None:
    for kind, arguments, axes, dtype, interval in _options(annotation):  # noqa: B007
        if (np.isscalar(value) and value in arguments) if kind is Literal else isinstance(value, kind):
            break
    else:
        raise ValueError(f"{what} cannot be {value!r:.40}")
    if isinstance(value, tuple):
        each = arguments if arguments and ... not in arguments else (arguments[:1] or (Any,)) * len(value)
        require(len(each) == len(value), f"{what} has {len(value)} entries, not {len(each)}")
        _match(what, (len(value),), axes or ["*"], sizes)
        for item, item_annotation in zip(value, each, strict=True):
            _check_value(what, item, item_annotation, sizes)
    elif hasattr(value, "output_width"):  # a stage
        axes = axes or ["inputs", "*"]
        _match(what, (sizes[axes[0]], value.output_width(sizes[axes[0]])), axes, sizes)
    elif isinstance(value, Record):
        roles = dict(zip(("inputs", "outputs"), axes or ("inputs", "outputs"), strict=True))
        found = check_record(value, {role: sizes[name] for role, name in roles.items() if name in sizes})
        for role in roles.keys() & found.keys() if axes else ():
            _match(what, (found[role],), [roles[role]], sizes)
    elif axes and isinstance(value, np.ndarray):
        require(np.issubdtype(value.dtype, dtype or np.float64), f"{what} has the wrong type, {value.dtype.name}")
        _match(what, value.shape, axes, sizes)
        require(dtype or all_finite(value.ravel("K")), f"{what} holds NaN or infinity")
    elif axes and isinstance(value, int):
        _match(what, (value,), axes, sizes)
    if interval:
        _check_range(what, value, interval, sizes)


def check_record(record: Record, sizes: Sizes) -> Sizes:
    """In the order of its fields. Adds the lengths that it finds to `sizes`."""
    kind: Any = type(record)
    for name, value in record.__getstate__().items():
        _check_value(f"{kind.__name__}.{name}", value, _annotations(kind)[name], sizes)
    record.check(sizes)
    return sizes
