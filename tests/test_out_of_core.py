"""Arrays on disk give the same fits, and are never loaded whole."""

import tracemalloc

import numpy as np
import pytest

from elmfast import ELMRegressor, KernelELMRegressor
from elmfast._data import blocks, tables

N_ROWS = 200_000
MODELS = {
    "elm": ELMRegressor(n_hidden=20, alpha=0.1, input_scale=1.0, random_state=0),
    "centres": KernelELMRegressor(gamma=0.02, alpha=0.1, n_centers=30, random_state=0),
}


@pytest.fixture(scope="module")
def data():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(N_ROWS, 20)).astype(np.float32)
    return X, np.sin(X[:, 0]) + X[:, 1]


@pytest.fixture(params=["memmap", "hdf5"])
def store(request, tmp_path, monkeypatch):
    """Write an array to disk, and open it for reading."""
    for module in (blocks, tables):
        monkeypatch.setattr(module, "BLOCK_BYTES", 1 << 19)
    if request.param == "memmap":
        yield lambda name, array: np.save(tmp_path / name, array) or np.load(tmp_path / f"{name}.npy", mmap_mode="r")
    else:
        with pytest.importorskip("h5py").File(tmp_path / "plant.h5", "w") as file:
            yield lambda name, array: file.create_dataset(name, data=array)


@pytest.mark.parametrize("model", MODELS.values(), ids=MODELS)
def test_same_fit_in_little_memory(data, store, model):
    X, y = data
    expected = model.fit(X, y).predict(X)
    X_on_disk, y_on_disk = store("X", X), store("y", y)
    tracemalloc.start()
    try:
        predicted = model.fit(X_on_disk, y_on_disk).predict(X_on_disk)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    np.testing.assert_allclose(predicted, expected, rtol=0, atol=1e-10)
    assert peak < X.nbytes / 2


def test_infinity_is_placed(data, store):
    X, y = data[0].copy(), data[1]
    X[150_001, 3] = np.inf
    with pytest.raises(ValueError, match=r"infinity.*column 3, first at row 150001"):
        MODELS["elm"].fit(store("X", X), y)


@pytest.mark.parametrize("verbose", [False, True])
def test_progress_is_shown_on_request(data, capsys, verbose):
    ELMRegressor(n_hidden=20, alpha=0.1, input_scale=1.0, verbose=verbose).fit(*data)
    shown = capsys.readouterr().err
    assert ("ELMRegressor: 100%" in shown and "blocks" in shown) if verbose else not shown
