"""The papers' models as short, plain NumPy functions with explicit parameters. Nothing is tuned.

They share no code with the fast path, and serve as the tests' oracle and the benchmarks' baseline.
"""

from elmfast.reference.autoencoder import encode, network_gradient, stacked_autoencoder, train_network
from elmfast.reference.elm import correlation_weights, elm, elm_classifier, hidden_layer
from elmfast.reference.fuzzy import (
    cascaded_hidden_space,
    fuzzy_c_regression,
    fuzzy_memberships,
    fuzzy_predict,
    polynomial_columns,
)
from elmfast.reference.kernel import (
    coarse_to_fine_elm,
    correntropy_fit,
    correntropy_weights,
    gaussian_gram,
    kernel_elm,
    random_scale_elm,
    ranks,
    term_gram,
    wavelet_gram,
)
from elmfast.reference.sensor import batch_averages, lag_averages, reconstruct, sensor_nodes, soft_sensor

__all__ = [
    "batch_averages",
    "cascaded_hidden_space",
    "coarse_to_fine_elm",
    "correlation_weights",
    "correntropy_fit",
    "correntropy_weights",
    "elm",
    "elm_classifier",
    "encode",
    "fuzzy_c_regression",
    "fuzzy_memberships",
    "fuzzy_predict",
    "gaussian_gram",
    "hidden_layer",
    "kernel_elm",
    "lag_averages",
    "network_gradient",
    "polynomial_columns",
    "random_scale_elm",
    "ranks",
    "reconstruct",
    "sensor_nodes",
    "soft_sensor",
    "stacked_autoencoder",
    "term_gram",
    "train_network",
    "wavelet_gram",
]
