"""Model files: one .npz with a versioned JSON header, and no pickle."""

import json
import os
import struct
import zipfile
from typing import Any

import numpy as np

from elmfast._data.schema import Schema
from elmfast._estimators.base import Estimator
from elmfast._saving.archive import MOST_HEADER_BYTES, read_archive, write_archive
from elmfast._saving.attributes import check_estimator_state
from elmfast._saving.parameters import storable
from elmfast._saving.registry import estimator_types
from elmfast._saving.stages import Widths
from elmfast._saving.values import Decoder, Encoder, checksum
from elmfast._types import Array

FORMAT = 1

# What Python raises when the header is valid JSON of the wrong structure, or the zip directory is damaged.
_MALFORMED = (
    TypeError,
    LookupError,
    AttributeError,
    ArithmeticError,
    RecursionError,
    NotImplementedError,
    struct.error,
    zipfile.BadZipFile,
)


def _is_fitted_name(name: str) -> bool:
    return name.endswith("_") and not name.startswith("_")


def _describe(model: Estimator) -> tuple[bytes, Array]:
    encoder = Encoder()
    parameters = {name: storable(name, value) for name, value in model.get_params(deep=False).items()}
    header = {
        "format": FORMAT,
        "estimator": type(model).__name__,
        "output": getattr(model, "_sklearn_output_config", {}).get("transform"),
        "parameters": encoder.encode_each(parameters),
        "fitted": encoder.encode_each({name: value for name, value in vars(model).items() if _is_fitted_name(name)}),
    }
    data = encoder.data()
    return json.dumps(header | {"checksum": checksum(data)}, allow_nan=False, separators=(",", ":")).encode(), data


def _schema_of_numbers(fitted: dict[str, Any]) -> Schema:
    """A gap is refused if the model kept no means to fill it with."""
    if "domain_" in fitted:
        return Schema.of_numbers(fitted["domain_"].summary.mean)
    Widths().after(fitted["model_"], fitted["n_features_in_"])  # a damaged count must not size an array
    return Schema.of_numbers(np.full(fitted["n_features_in_"], np.nan))


def _rebuild(text: bytes, data: Array) -> Any:
    header = json.loads(text.decode())
    if header["format"] != FORMAT:
        raise ValueError(
            f"it has format version {header['format']!r}, and this elmfast reads version {FORMAT}; "
            "a file from a newer version needs a newer elmfast"
        )
    if header["estimator"] not in estimator_types():
        raise ValueError(f"it holds a {header['estimator']!r}, which this version of elmfast does not know")
    if header["checksum"] != checksum(data):
        raise ValueError("its data is damaged: the checksum does not match")
    decoder = Decoder(data)
    model = estimator_types()[header["estimator"]](**decoder.decode_each(header["parameters"]))
    fitted = decoder.decode_each(header["fitted"])
    decoder.finish()
    for name in fitted:
        if not _is_fitted_name(name):
            raise ValueError(f"{name!r} is not the name of a fitted attribute")
    if "schema_" not in fitted:  # it was saved before there were schemas
        fitted["schema_"] = _schema_of_numbers(fitted)
    model.__dict__.update(fitted)
    if header["output"] is not None:
        model.set_output(transform=header["output"])
    check_estimator_state(model)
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
    if estimator_types().get(name) is not type(model):
        raise TypeError(f"save takes an elmfast estimator, not a {name}. Use pickle for pipelines and subclasses.")
    model._require_fitted()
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
    except _MALFORMED as error:
        raise ValueError(f"Cannot load {name!r}: it is damaged, or not an elmfast model ({error!r}).") from error
