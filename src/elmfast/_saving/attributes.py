"""What each family of estimators needs among its fitted attributes, and how their shapes must agree.

Attributes that are only reports, which no method reads, are taken as they come.
"""

from collections.abc import Callable
from math import inf
from typing import Any

import numpy as np

from elmfast._data.schema import Schema
from elmfast._estimators.autoencoder import StackedAutoencoder
from elmfast._estimators.base import Estimator
from elmfast._estimators.cascaded_fuzzy import CascadedFuzzyCRegressor
from elmfast._estimators.classifier import Classifier
from elmfast._estimators.fuzzy_base import FuzzyModel
from elmfast._estimators.regressor import Regressor
from elmfast._saving.shapes import check_arrays, check_choice, check_shape
from elmfast._saving.stages import Widths
from elmfast._stages.basis import Basis
from elmfast._stages.mixture import Mixture
from elmfast._stream.held import HeldRows
from elmfast._stream.screening import Screen
from elmfast._stream.updates import Anchor, Stream
from elmfast._uncertainty.intervals import Calibration, Domain

Lengths = dict[str, int]


def _attribute(model: Estimator, name: str, kind: Any = object) -> Any:
    if name not in vars(model):
        raise ValueError(f"it has no {name}")
    if not isinstance(value := vars(model)[name], kind):
        raise ValueError(f"{name} cannot be a {type(value).__name__}")
    return value


def _require(holds: bool, what: str) -> None:
    if not holds:
        raise ValueError(f"{what} does not fit the rest of the model")


def _check_schema(schema: Schema, n_columns: int) -> int:
    """Returns the width of the encoded rows."""
    check_shape("Schema.fills", schema.fills, "columns", {"columns": n_columns})
    _require(schema.is_sound(), "schema_")
    return schema.n_encoded


def _count_columns(basis: Basis, n_inputs: int) -> int:
    widths = Widths()
    widths.after(basis.nodes, widths.after(basis.inputs, n_inputs))
    _require(basis.links is None or widths.after(basis.links, n_inputs) == n_inputs, "Basis.links")
    return basis.n_columns(n_inputs)


def _check_row_weights(model: Estimator, n_rows: int) -> None:
    _require(n_rows >= 0, "the count of training rows")
    if (weights := _attribute(model, "row_weights_")) is not None:
        check_shape("row_weights_", weights, "entries", {"entries": n_rows})


def _regressor(model: Estimator, lengths: Lengths) -> None:
    _require(not _attribute(model, "target_is_1d_", bool) or lengths["outputs"] == 1, "target_is_1d_")


def _solved_regressor(model: Estimator, lengths: Lengths) -> None:
    _attribute(model, "loss_", str)
    _check_row_weights(model, _attribute(model, "n_samples_fit_", int))
    domain = _attribute(model, "domain_", Domain)
    check_arrays(domain, lengths, landmarks="landmarks inputs")
    check_arrays(domain.summary, lengths, mean="inputs", squares="inputs", low="inputs", high="inputs")
    _require(0 < domain.summary.weight < inf, "Summary.weight")
    calibration = _attribute(model, "calibration_", Calibration | None)
    if calibration is not None:
        check_arrays(calibration, lengths, scores="scores outputs", target_deviation="outputs")
        sound = calibration.n_residuals > 0 and calibration.typical_distance > 0 and 0 <= calibration.growth < inf
        _require(sound, "calibration_")


def _classifier(model: Estimator, lengths: Lengths) -> None:
    lengths["classes"] = max(2, lengths["outputs"])
    _require(_attribute(model, "classes_", np.ndarray).shape == (lengths["classes"],), "classes_")
    _require(lengths["outputs"] != 2, "model_")
    check_shape("class_weight_", _attribute(model, "class_weight_"), "classes", lengths)
    _require(0 < _attribute(model, "probability_slope_", float) < inf, "probability_slope_")


def _hidden_layer(model: Estimator, lengths: Lengths) -> None:
    lengths["columns"] = _count_columns(_attribute(model, "basis_", Basis), lengths["inputs"])


def _check_each(what: str, arrays: tuple[Any, ...], rule: str, lengths: Lengths) -> None:
    for array in arrays:
        check_shape(what, array, rule, dict(lengths))


def _check_anchor(anchor: Anchor, lengths: Lengths) -> None:
    check_arrays(anchor, lengths, deviation="outputs")
    check_arrays(anchor.statistics, lengths, mean="moments", scatter="moments moments", root="moments moments")
    by_outputs = "entries outputs"
    check_arrays(anchor.recent, lengths, X="entries inputs", Y=by_outputs, weights="entries", residuals=by_outputs)
    check_choice(anchor.policy, "screening", ("none", "gross", "correntropy"))
    _require(0 < anchor.policy.forgetting <= 1 and 0 <= anchor.alpha < inf and anchor.n_learned >= 0, "Anchor")
    _require(0 < anchor.statistics.weight < inf, "Statistics.weight")


def _streaming(model: Estimator, lengths: Lengths) -> None:
    stream: Stream = _attribute(model, "stream_", Stream)
    _attribute(model, "stream_parameters_", tuple)
    _require(stream.anchor.basis is _attribute(model, "basis_"), "Anchor.basis")
    inputs, columns, outputs = lengths["inputs"], lengths["columns"], lengths["outputs"]
    lengths.update(moments=columns + outputs, unknowns=columns + 1, cells=inputs + outputs, held=inputs + outputs + 1)
    _check_anchor(stream.anchor, lengths)
    check_arrays(stream, lengths, solution="outputs unknowns")
    _check_each("Stream.rows", stream.rows, "1 cells", lengths)
    _check_each("Stream.gains", stream.gains, "1 unknowns", lengths)
    _check_each("Stream.earlier", stream.earlier, "outputs unknowns", lengths)
    numbers = (*stream.weights, *stream.screen.sizes, *stream.screen.last_target)
    _require(len(stream.rows) == len(stream.weights) == len(stream.gains), "Stream")
    _require(len(stream.screen.sizes) == len(Screen.sizes) and all(type(x) in (float, int) for x in numbers), "Screen")
    if (held := _attribute(model, "held_rows_", HeldRows | None)) is not None:
        _check_each("HeldRows.blocks", held.blocks, "rows held", lengths)
        _require(sum(map(len, held.blocks)) == held.count, "HeldRows.count")


def _fuzzy(model: Estimator, lengths: Lengths) -> None:
    lengths["models"] = Widths().after(_attribute(model, "model_", Mixture).gate, lengths["inputs"])
    _require(_attribute(model, "n_models_", int) == lengths["models"], "n_models_")
    _require(1 < _attribute(model, "fuzziness_", float) < inf, "fuzziness_")
    _attribute(model, "gate_", str)
    check_shape("target_scale_", _attribute(model, "target_scale_"), "outputs", lengths)
    check_shape("memberships_", _attribute(model, "memberships_"), "rows models", lengths)
    _check_row_weights(model, lengths["rows"])


def _cascaded_fuzzy(model: Estimator, lengths: Lengths) -> None:
    Widths().after(_attribute(model, "hidden_"), lengths["inputs"])


def _autoencoder(model: Estimator, lengths: Lengths) -> None:
    _require(_attribute(model, "hidden_layer_sizes_", tuple)[-1:] == (lengths["outputs"],), "hidden_layer_sizes_")


# In order: a later check may use the lengths that an earlier one has fixed.
_FAMILY_CHECKS: dict[type | str, Callable[[Estimator, Lengths], None]] = {
    Regressor: _regressor,
    "n_samples_fit_": _solved_regressor,
    Classifier: _classifier,
    "basis_": _hidden_layer,
    "stream_": _streaming,
    FuzzyModel: _fuzzy,
    CascadedFuzzyCRegressor: _cascaded_fuzzy,
    StackedAutoencoder: _autoencoder,
}


def check_estimator_state(model: Estimator) -> None:
    model._check_parameters()
    n_columns = _attribute(model, "n_features_in_", int)
    if "feature_names_in_" in vars(model):
        check_shape("feature_names_in_", model.feature_names_in_, "inputs", {"inputs": n_columns}, "O")
    n_inputs = _check_schema(_attribute(model, "schema_", Schema), n_columns)
    lengths = {"inputs": n_inputs, "outputs": Widths().after(_attribute(model, "model_"), n_inputs)}
    for family, check in _FAMILY_CHECKS.items():
        if family in vars(model) if isinstance(family, str) else isinstance(model, family):
            check(model, lengths)
