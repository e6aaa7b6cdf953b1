"""Kernel models on many rows, arrays on disk, and Dask."""

import numpy as np
import pytest
from sklearn.ensemble import RandomForestRegressor
from sklearn.kernel_approximation import Nystroem
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import Ridge
from sklearn.model_selection import train_test_split
from sklearn.pipeline import make_pipeline

from bench.harness import make_rows, timed, traced
from elmfast import ELMRegressor, KernelELMRegressor


def rmse(model, X, y):
    return float(np.sqrt(np.mean((model.predict(X) - y) ** 2)))


# Rows, table, gamma, alpha and the target. In the last two a low-rank preconditioner is of no use.
EXACT_FITS = {
    "kin8nm, 8000": (8000, "kin8nm", 0.125, 0.1, 5),
    "protein, 8000": (8000, "protein", 0.3, 0.1, 5),
    "protein, 14000": (14_000, "protein", 0.3, 0.1, 12),
    "protein, 8000, narrow scale": (8000, "protein", 2.0, 1e-4, 2),
    "protein, 8000, tiny ridge": (8000, "protein", 0.5, 1e-7, 2),
}


@pytest.mark.parametrize("case", EXACT_FITS)
def test_exact_fit(race, table, case):
    n_rows, name, gamma, alpha, target = EXACT_FITS[case]
    X, y = table(name)
    X, X_test, y, _ = train_test_split((X - X.mean(axis=0)) / X.std(axis=0), y, train_size=n_rows, random_state=0)
    ours = KernelELMRegressor(gamma=gamma, alpha=alpha, standardize=False, fit_intercept=False)
    peer = KernelRidge(kernel="rbf", gamma=gamma, alpha=alpha)
    race(lambda: ours.fit(X, y), {"KernelRidge": (lambda: peer.fit(X, y), target)})
    # Two factorisations differ by their own rounding, which grows as the ridge shrinks.
    tolerance = max(1e-6, 1e-9 / alpha) * y.std()
    np.testing.assert_allclose(ours.predict(X_test[:2000]), peer.predict(X_test[:2000]), rtol=0, atol=tolerance)


def test_exact_fit_on_17000_rows(race):
    """KernelRidge crashes here on some processors, so it is not run."""
    X, y = make_rows(17_000, 8)
    model = KernelELMRegressor(gamma=0.125, alpha=0.1)
    race(lambda: model.fit(X, y), max_megabytes=8 * 17_000**2 / 1e6)
    assert model.n_centers_ == 17_000
    assert model.score(X, y) > 0.9


def test_default_fit_on_protein(record, table):
    X, X_test, y, y_test = train_test_split(*table("protein"), test_size=0.2, random_state=0)
    seconds, (peak, ours) = timed(lambda: traced(lambda: KernelELMRegressor(random_state=0, n_threads=2).fit(X, y)))
    its_seconds, forest = timed(lambda: RandomForestRegressor(n_jobs=2, random_state=0).fit(X, y))
    record("test RMSE, against the forest's", rmse(ours, X_test, y_test), at_most=rmse(forest, X_test, y_test))
    record("time over the forest's", seconds / its_seconds, at_most=4, unit="×")
    record("peak memory", peak / 1e6, at_most=2000, unit=" MB")


def test_200000_rows_on_2000_centres(record):
    X, X_test, y, y_test = train_test_split(*make_rows(210_000, 8), train_size=200_000, random_state=0)
    ours = KernelELMRegressor(gamma=0.125, alpha=0.01, n_centers=2000, standardize=False, random_state=0)
    peer = make_pipeline(Nystroem(gamma=0.125, n_components=2000, random_state=0), Ridge(alpha=0.01))
    (seconds, (peak, _)), (its_seconds, (its_peak, _)) = (
        timed(lambda model=model: traced(lambda: model.fit(X, y))) for model in (ours, peer)
    )
    record("speed over Nystroem + Ridge", its_seconds / seconds, at_least=5, unit="×")
    record("its memory over ours", its_peak / peak, at_least=10, unit="×")
    record("test RMSE over its", rmse(ours, X_test, y_test) / rmse(peer, X_test, y_test), at_most=1.01, unit="×")


def test_elm_on_20_million_rows_from_a_memmap(record, tmp_path):
    X_part, y_part = make_rows(100_000, 20)
    X = np.lib.format.open_memmap(tmp_path / "X.npy", "w+", np.float32, (20_000_000, 20))
    y = np.lib.format.open_memmap(tmp_path / "y.npy", "w+", np.float32, (20_000_000,))
    X.reshape(-1, *X_part.shape)[:], y.reshape(-1, len(y_part))[:] = X_part, y_part
    model = ELMRegressor(n_hidden=200, alpha=1.0, input_scale=1.0, random_state=0)
    seconds, (peak, _) = timed(lambda: traced(lambda: model.fit(X, y)))
    for path in tmp_path.iterdir():
        path.unlink()
    record("time", seconds, unit=" s")
    record("peak memory", peak / 1e6, at_most=300, unit=" MB")
    assert rmse(model, X_part, y_part) < y_part.std()


def test_dask_on_two_workers(record):
    da, distributed = pytest.importorskip("dask.array"), pytest.importorskip("distributed")
    model = ELMRegressor(n_hidden=1000, alpha=1.0, input_scale=1.0, random_state=0, n_threads=2)
    loopback = {
        "host": "127.0.0.1",
        "dashboard_address": None,
        "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0"},
    }
    with (
        distributed.LocalCluster(n_workers=2, threads_per_worker=1, **loopback) as cluster,
        distributed.Client(cluster),
    ):
        lazy_X = da.random.default_rng(0).normal(size=(2_000_000, 20), chunks=(125_000, 20)).persist()
        lazy_y = (da.sin(lazy_X[:, 0]) + lazy_X[:, 1] * lazy_X[:, 2]).persist()
        X, y = lazy_X.compute(), lazy_y.compute()
        model.fit(lazy_X[::1000], lazy_y[::1000])  # the workers' imports
        on_cluster, predicted = timed(lambda: model.fit(lazy_X, lazy_y))[0], model.predict(X[:1000])
    local, _ = timed(lambda: model.fit(X, y))
    record("local time", local, unit=" s")
    record("time over the local fit's", on_cluster / local, at_most=1.3, unit="×")
    np.testing.assert_allclose(predicted, model.predict(X[:1000]), rtol=0, atol=1e-8)
