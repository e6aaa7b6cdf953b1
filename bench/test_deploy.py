"""Starting a deployed model: load it and predict one row, against unpickling `KernelRidge` on the same rows."""

import pickle

import numpy as np
import pytest
from sklearn.kernel_ridge import KernelRidge

import elmfast
from bench.harness import make_rows

MODELS = {
    "kernel, given": lambda: elmfast.KernelELMRegressor(alpha=0.1, gamma=0.05),
    "kernel, tuned": elmfast.KernelELMRegressor,
    "ELM, 200 nodes": lambda: elmfast.ELMRegressor(200, random_state=0),
}


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize(("n_rows", "n_inputs"), [(500, 8), (4000, 30)])
def test_load_and_predict_one_row(race, tmp_path, model, n_rows, n_inputs):
    X, y = make_rows(n_rows, n_inputs)
    ours, row = MODELS[model]().fit(X, y), X[:1]
    elmfast.save(ours, ours_path := tmp_path / "ours.npz")
    (peer_path := tmp_path / "peer.pickle").write_bytes(pickle.dumps(KernelRidge(kernel="rbf", gamma=0.05).fit(X, y)))

    def peer():
        with open(peer_path, "rb") as file:
            return pickle.load(file).predict(row)

    results = race(lambda: elmfast.load(ours_path).predict(row), {"pickled KernelRidge": (peer, 1)})
    np.testing.assert_array_equal(results["elmfast"], ours.predict(row))
