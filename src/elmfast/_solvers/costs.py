"""Estimates for choosing among methods, in floating-point operations of a float64 matrix product.

They depend on shapes alone, never on a clock, so that a fit is the same on every run.
"""

import numpy as np

from elmfast._numbers import TIE
from elmfast._stages.core import Radial


def entry_cost(nodes: Radial, n_vectors: int = 1) -> float:
    """Of making one kernel value, and using it in this many products."""
    return nodes.kernel.entry_cost(nodes.centers.shape[1]) + 3.5 * n_vectors


def kernel_step_cost(nodes: Radial, n_targets: int, rank: float = 0, in_single: bool = False) -> float:
    """Of one product with the kernel matrix, and two with a factor of this rank, which wait for memory."""
    n = nodes.n_nodes
    cost = n * n / 2 * entry_cost(nodes, 2 * n_targets) + n * rank * (60 * min(n_targets, 3) + 4 * n_targets)
    return cost / (2.2 if in_single else 1) + 1e4 * n * np.sqrt(n_targets) + 1e7


def gradient_steps(condition: float, tolerance: float) -> float:
    """The classical bound for conjugate gradients."""
    root = np.sqrt(condition) + TIE
    return float(1 + np.log(2 / tolerance) / np.log1p(2 / (root - 1)))
