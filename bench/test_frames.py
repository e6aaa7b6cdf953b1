"""What the schema adds to `predict`: a raw frame, against the model alone on rows that are encoded already."""

import numpy as np
import pandas as pd
import polars as pl
import pytest

import elmfast
from bench.harness import make_rows
from elmfast._data.cells import Cells
from elmfast._data.encoded import EncodedTable
from elmfast._threads import use_threads

MOST_ADDED = 0.2


def raw_frame(n_rows):
    """Six plain numbers, one with gaps, a flag, and text of 4 and of 1,000 levels."""
    (X, y), rng = make_rows(n_rows, 8), np.random.default_rng(1)
    grade, batch = rng.integers(4, size=n_rows), rng.integers(1000, size=n_rows)
    frame = pd.DataFrame(X[:, :6], columns=list("abcdef"))
    frame = frame.assign(gappy=np.where(rng.random(n_rows) < 0.1, np.nan, X[:, 6]), flag=X[:, 7] > 0)
    frame = frame.assign(grade=np.char.mod("grade %d", grade), batch=np.char.mod("batch %d", batch))
    return frame, y + 0.2 * grade + 0.2 * np.sin(batch)


@pytest.mark.parametrize("library", [pd.DataFrame, pl.from_pandas], ids=["pandas", "polars"])
@pytest.mark.parametrize("name", ["KernelELMRegressor", "ELMRegressor"])
@pytest.mark.parametrize("n_rows", [1, 200_000])
def test_predict_on_a_raw_frame(race, n_rows, name, library):
    X, y = raw_frame(max(n_rows, 5000))
    model, frame = getattr(elmfast, name)(random_state=0).fit(X[:5000], y[:5000]), library(X[:n_rows])
    rows = EncodedTable(model.schema_.vocabulary.read(Cells(frame, "X")), model.schema_)[:]

    def alone():
        with use_threads(None):
            return model.model_(rows)[:, 0]

    results = race(
        lambda: model.predict(frame), {"encoded rows": alone if n_rows == 1 else (alone, 1 / (1 + MOST_ADDED))}
    )
    np.testing.assert_allclose(results["elmfast"], results["encoded rows"], atol=1e-4)
