"""Fit and predict on Dask arrays. The rows stay on the workers; only their statistics travel."""

import dask.array as da
from dask.distributed import Client, LocalCluster

from elmfast import ELMRegressor

if __name__ == "__main__":
    cluster = LocalCluster(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None)
    with cluster, Client(cluster):
        rng = da.random.default_rng(0)
        X = rng.uniform(-2, 2, (100_000, 4), chunks=(25_000, 4))
        y = da.sin(X[:, 0]) + X[:, 1] * X[:, 2] + rng.normal(0, 0.1, len(X), chunks=25_000)

        model = ELMRegressor(n_hidden=200, random_state=0).fit(X, y)

        predictions = model.predict(X)  # lazy
        error = da.sqrt(((predictions - y) ** 2).mean()).compute()
        print(f"RMSE {error:.3f}, with noise of 0.1")
