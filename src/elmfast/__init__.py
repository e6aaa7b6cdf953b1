"""Fast, robust extreme learning machines for regression on noisy process data."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from elmfast import datasets as datasets
    from elmfast import plot as plot
    from elmfast import reference as reference
    from elmfast._config import show_config as show_config
    from elmfast._estimators.autoencoder import StackedAutoencoder as StackedAutoencoder
    from elmfast._estimators.autoencoder_elm import AutoencoderELMRegressor as AutoencoderELMRegressor
    from elmfast._estimators.cascaded_fuzzy import CascadedFuzzyCRegressor as CascadedFuzzyCRegressor
    from elmfast._estimators.coarse_to_fine import CoarseToFineELMRegressor as CoarseToFineELMRegressor
    from elmfast._estimators.elm import ELMRegressor as ELMRegressor
    from elmfast._estimators.elm_classifier import ELMClassifier as ELMClassifier
    from elmfast._estimators.fuzzy import FuzzyCRegressor as FuzzyCRegressor
    from elmfast._estimators.kernel import KernelELMRegressor as KernelELMRegressor
    from elmfast._estimators.kernel_classifier import KernelELMClassifier as KernelELMClassifier
    from elmfast._estimators.random_scale import RandomScaleELMRegressor as RandomScaleELMRegressor
    from elmfast._estimators.soft_sensor import SoftSensor as SoftSensor
    from elmfast._estimators.variable_weighted import VariableWeightedELMRegressor as VariableWeightedELMRegressor
    from elmfast._functions import correntropy_weights as correntropy_weights
    from elmfast._functions import gaussian_gram as gaussian_gram
    from elmfast._onnx import to_onnx as to_onnx
    from elmfast._pinv import pinv_solve as pinv_solve
    from elmfast._saving import load as load
    from elmfast._saving import save as save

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
__all__ = sorted([*_HOMES, *_MODULES])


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
