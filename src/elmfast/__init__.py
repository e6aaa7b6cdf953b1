"""Fast, robust extreme learning machines for regression on noisy process data."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from elmfast import datasets, plot, reference
    from elmfast._config import show_config
    from elmfast._estimators.autoencoder import StackedAutoencoder
    from elmfast._estimators.autoencoder_elm import AutoencoderELMRegressor
    from elmfast._estimators.cascaded_fuzzy import CascadedFuzzyCRegressor
    from elmfast._estimators.coarse_to_fine import CoarseToFineELMRegressor
    from elmfast._estimators.elm import ELMRegressor
    from elmfast._estimators.elm_classifier import ELMClassifier
    from elmfast._estimators.fuzzy import FuzzyCRegressor
    from elmfast._estimators.kernel import KernelELMRegressor
    from elmfast._estimators.kernel_classifier import KernelELMClassifier
    from elmfast._estimators.random_scale import RandomScaleELMRegressor
    from elmfast._estimators.soft_sensor import SoftSensor
    from elmfast._estimators.variable_weighted import VariableWeightedELMRegressor
    from elmfast._functions import correntropy_weights, gaussian_gram
    from elmfast._onnx import to_onnx
    from elmfast._pinv import pinv_solve
    from elmfast._saving import load, save

__all__ = [
    "AutoencoderELMRegressor",
    "CascadedFuzzyCRegressor",
    "CoarseToFineELMRegressor",
    "ELMClassifier",
    "ELMRegressor",
    "FuzzyCRegressor",
    "KernelELMClassifier",
    "KernelELMRegressor",
    "RandomScaleELMRegressor",
    "SoftSensor",
    "StackedAutoencoder",
    "VariableWeightedELMRegressor",
    "correntropy_weights",
    "datasets",
    "gaussian_gram",
    "load",
    "pinv_solve",
    "plot",
    "reference",
    "save",
    "show_config",
    "to_onnx",
]

# scikit-learn needs these, and they refuse to load once the main thread has ended, as it may have by our first use.
import_module("concurrent.futures.process")
import_module("concurrent.futures.thread")

# Names load on first use: importing scikit-learn takes most of a second, and the numerical layers do not need it.
_HOMES = {
    "AutoencoderELMRegressor": "_estimators.autoencoder_elm",
    "CascadedFuzzyCRegressor": "_estimators.cascaded_fuzzy",
    "CoarseToFineELMRegressor": "_estimators.coarse_to_fine",
    "ELMClassifier": "_estimators.elm_classifier",
    "ELMRegressor": "_estimators.elm",
    "FuzzyCRegressor": "_estimators.fuzzy",
    "KernelELMClassifier": "_estimators.kernel_classifier",
    "KernelELMRegressor": "_estimators.kernel",
    "RandomScaleELMRegressor": "_estimators.random_scale",
    "SoftSensor": "_estimators.soft_sensor",
    "StackedAutoencoder": "_estimators.autoencoder",
    "VariableWeightedELMRegressor": "_estimators.variable_weighted",
    "correntropy_weights": "_functions",
    "gaussian_gram": "_functions",
    "load": "_saving",
    "pinv_solve": "_pinv",
    "save": "_saving",
    "show_config": "_config",
    "to_onnx": "_onnx",
}
_MODULES = ("datasets", "plot", "reference")


def __getattr__(name: str) -> Any:
    if name == "__version__":
        return import_module("importlib.metadata").version("elmfast")
    if name in _MODULES:
        return import_module(f"elmfast.{name}")
    if name not in _HOMES:
        raise AttributeError(f"module 'elmfast' has no attribute {name!r}")
    globals()[name] = getattr(import_module(f"elmfast.{_HOMES[name]}"), name)
    return globals()[name]


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
