"""Model files: one .npz with a versioned JSON header, and no pickle."""

import json
import os
from typing import Any

from sklearn.utils.validation import check_is_fitted

import elmfast
from elmfast._estimators.base import Estimator
from elmfast._invariants import check_record, require
from elmfast._records import Record
from elmfast._saving import format_1, format_2
from elmfast._saving.archive import MOST_HEADER_BYTES, read_archive, write_archive
from elmfast._saving.layout import FORMAT
from elmfast._saving.parameters import storable
from elmfast._saving.values import Decoder, Encoder
from elmfast._types import Array

_ESTIMATORS = [name for name in elmfast.__all__ if name[0].isupper()]
_UPGRADES = {1: format_1.upgrade_record, 2: format_2.upgrade_record, FORMAT: None}


def _is_fitted_name(name: str) -> bool:
    return name.endswith("_") and not name.startswith("_")


def _integer(digits: str) -> int:
    require(len(digits) < 100, "it holds an integer too large to compute with")
    return int(digits)


def _describe(model: Estimator) -> tuple[bytes, Array]:
    encoder = Encoder()
    parameters = {name: storable(name, value) for name, value in model.get_params(deep=False).items()}
    state: Any = model.__getstate__()
    header = {
        "format": FORMAT,
        "estimator": type(model).__name__,
        "output": getattr(model, "_sklearn_output_config", {}).get("transform"),
        "parameters": encoder.encode_each(parameters),
        "fitted": encoder.encode_each({name: value for name, value in state.items() if _is_fitted_name(name)}),
    }
    return json.dumps(header, allow_nan=False, separators=(",", ":")).encode(), encoder.data()


def _rebuild(text: bytes, data: Array) -> Any:
    header = json.loads(text.decode(), parse_int=_integer)
    if (version := header["format"]) not in _UPGRADES:
        raise ValueError(
            f"it has format version {version!r}, and this elmfast reads 1 to {FORMAT}: use a newer elmfast"
        )
    name = header["estimator"]
    require(name in _ESTIMATORS, f"it holds a {name!r}, which this version of elmfast does not know")
    decoder = Decoder(data, _UPGRADES[version])
    parameters, attributes = decoder.decode_each(header["parameters"]), decoder.decode_each(header["fitted"])
    model = getattr(elmfast, name)(**parameters)
    if version == 1:
        attributes = format_1.in_format_2(parameters, attributes)
    fitted = attributes.pop("fitted_", None) if version == FORMAT else format_2.upgrade_fitted(attributes)
    if header["output"] is not None:
        require(isinstance(header["output"], str), "its output is not the name of a container")
        model.set_output(transform=header["output"])
    require(isinstance(fitted, Record), "it holds no fitted model")
    check_record(fitted, {})
    model.fitted_ = fitted
    model._check_parameters()
    model._check_fitted()
    for attribute, value in attributes.items():  # the user may have added some
        require(_is_fitted_name(attribute), f"{attribute!r} is not the name of a fitted attribute")
        if not (hasattr(model, attribute) or attribute in format_2.RETIRED):
            setattr(model, attribute, value)
    return model


def save(model: Any, path: str | os.PathLike[str]) -> None:
    """Write a fitted elmfast estimator to one file, atomically.

    Parameters
    ----------
    model : estimator
        A random generator in `random_state` is saved as a seed. A splitter in `cv` is not saved: the loaded model
        asks for it if it is fitted again.
    path : str or path
        Used as given; the usual suffix is ``.npz``.
    """
    name = type(model).__name__
    if name not in _ESTIMATORS or getattr(elmfast, name) is not type(model):
        raise TypeError(f"save takes an elmfast estimator, not a {name}. Use pickle for pipelines and subclasses.")
    check_is_fitted(model)
    try:
        header, data = _describe(model)
    except TypeError as error:
        raise TypeError(f"Cannot save this {name}: {error}.") from None
    if len(header) > MOST_HEADER_BYTES:
        raise ValueError(f"Cannot save this {name}: its parameters hold lists that are too long. Use arrays.")
    _rebuild(header, data)  # a file that load would refuse must not replace a good one
    write_archive(path, header, data)


def load(path: str | os.PathLike[str]) -> Any:
    """Read an estimator that `save` wrote. No code from the file runs.

    Raises
    ------
    ValueError
        If the file is damaged, of another kind, too large, or from a newer version of the format.
    """
    name = os.fspath(path)
    try:
        return _rebuild(*read_archive(path))
    except ValueError as error:
        raise ValueError(f"Cannot load {name!r}: {str(error).rstrip('.')}.") from error
    except (OSError, MemoryError):
        raise
    except Exception as error:  # zipfile, NumPy and the records raise errors of many kinds on a malformed file
        raise ValueError(f"Cannot load {name!r}: it is damaged, or not an elmfast model ({error!r}).") from error
