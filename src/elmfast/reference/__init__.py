"""Every algorithm as short, plain NumPy functions with explicit parameters. Nothing is tuned.

They share no code with the fast path, and serve as the tests' oracle and the benchmarks' baseline.
"""

from elmfast.reference.kernel import (
    coarse_to_fine_elm,
    correntropy_fit,
    correntropy_weights,
    gaussian_gram,
    kernel_elm,
    random_scale_elm,
    wavelet_gram,
)

__all__ = [
    "coarse_to_fine_elm",
    "correntropy_fit",
    "correntropy_weights",
    "gaussian_gram",
    "kernel_elm",
    "random_scale_elm",
    "wavelet_gram",
]
