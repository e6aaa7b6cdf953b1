"""The default fit of many targets, which share a fit only where they are alike."""

import numpy as np
import pytest

from bench.harness import best_time
from elmfast import ELMRegressor, KernelELMRegressor


@pytest.mark.parametrize("n_causes", [1, 4, 100], ids=["repeated analyses", "mixtures of four causes", "unlike"])
@pytest.mark.parametrize("kind", [KernelELMRegressor, ELMRegressor])
def test_default_fit_of_100_targets(record, kind, n_causes):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(2000, 10))
    causes = np.sin(X @ rng.normal(size=(10, n_causes)) / 3)
    shares = np.eye(100) if n_causes == 100 else rng.dirichlet(np.ones(n_causes), 100).T
    Y = causes @ shares + 0.1 * rng.normal(size=(2000, 100))
    model = kind(random_state=0)
    one, many = best_time(lambda: model.fit(X, Y[:, 0]))[0], best_time(lambda: model.fit(X, Y))[0]
    record("over one target's time", many / one, at_most=10, unit="×")
