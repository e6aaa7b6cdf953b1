"""The same numbers in other containers give the same model, and malformed input gets an error that names it."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import scipy.sparse
from catalogue import ESTIMATORS, X_TEST, X, assert_same, each, fitted, make, make_quick, outputs, target
from numpy.testing import assert_array_equal

from elmfast._data import tables

COLUMNS = ["feed", "temperature", "oxygen", "current"]


def memory_mapped(array, folder):
    path = folder / f"{len(list(folder.iterdir()))}.npy"
    np.save(path, array)
    return np.load(path, mmap_mode="r")


def unaligned(array):
    return np.frombuffer(b"\0" + array.tobytes(), array.dtype, offset=1).reshape(array.shape)


ARRAYS = {
    "writable": np.array,
    "Fortran": np.asfortranarray,
    "strided": lambda array: np.repeat(array, 2, axis=-1)[..., ::2],
    "reversed": lambda array: array[::-1].copy()[::-1],
    "big-endian": lambda array: array.astype(array.dtype.newbyteorder(">")),
    "unaligned": unaligned,
    "float32": lambda array: array.astype(np.float32),
    "list": np.ndarray.tolist,
    "CSR": lambda array: scipy.sparse.csr_array(array) if array.ndim == 2 else array,
    "COO": lambda array: scipy.sparse.coo_matrix(array) if array.ndim == 2 else array,
}
FRAMES = {
    "pandas": lambda rows: pd.DataFrame(rows, columns=COLUMNS, index=np.arange(len(rows))[::-1]),
    "nullable": lambda rows: pd.DataFrame(rows, columns=COLUMNS).astype({"feed": "Float64", "oxygen": "Float32"}),
    "pyarrow": lambda rows: pa.table(dict(zip(COLUMNS, rows.T, strict=True))),
    "polars": lambda rows: pl.DataFrame(rows, schema=COLUMNS, orient="row"),
}


def dense(data):
    return data.toarray() if scipy.sparse.issparse(data) else data


@each(ESTIMATORS)
def test_any_array_gives_the_same_model_and_is_left_unchanged(name, tmp_path):
    originals = X, target(name), 1.0 + np.arange(len(X)) % 3, X_TEST
    expected = outputs(make_quick(name).fit(*originals[:2], sample_weight=originals[2]))
    for kind, convert in (ARRAYS | {"memmap": lambda array: memory_mapped(array, tmp_path)}).items():
        rows, values, weights, test_rows = converted = [convert(array) for array in originals]
        model = make_quick(name).fit(rows, values, sample_weight=weights)
        assert_array_equal(outputs(model, test_rows), expected, kind)
        assert_same(outputs(model, convert(X_TEST[:2])), expected[:2], 1e-10)
        for after, before in zip(converted, originals, strict=True):
            assert_array_equal(dense(after), before, kind)


@each(ESTIMATORS)
def test_a_default_fit_reads_awkward_arrays_block_by_block(name, monkeypatch):
    expected = outputs(fitted(name))
    monkeypatch.setattr(tables, "BLOCK_BYTES", 0)  # as for a table too large to convert at once
    rows = np.asfortranarray(X, ">f4")
    assert_same(outputs(make(name).fit(rows, target(name).tolist())), expected)
    assert_array_equal(rows, X)


@each(ESTIMATORS)
def test_a_model_keeps_no_view_of_the_callers_arrays(name):
    rows, values = X.copy(), target(name).copy()
    model = make_quick(name)
    model.set_params(**{"standardize": False} if "standardize" in model.get_params() else {})
    expected = outputs(model.fit(X, target(name)))
    model.fit(rows, values)
    rows[:], values[:] = 0, 0
    assert_array_equal(outputs(model), expected)


@pytest.mark.parametrize("dtype", [np.int64, np.int8, np.uint8, bool])
@each(ESTIMATORS)
def test_whole_numbers_and_flags_are_read_as_floats(name, dtype):
    rows = (X > 0 if dtype is bool else np.abs(30 * X)).astype(dtype)
    values = (rows[:, 0] > rows[:, 1]).astype(dtype)
    expected = outputs(make_quick(name).fit(rows.astype(float), values.astype(float)), rows.astype(float))
    assert_array_equal(outputs(make_quick(name).fit(rows, values), rows), expected)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.DataConversionWarning")
@pytest.mark.parametrize("kind", FRAMES)
@each(ESTIMATORS)
def test_frames_give_the_same_model_and_keep_their_names(name, kind):
    expected = outputs(make_quick(name).fit(X, target(name)))
    frame = FRAMES[kind]
    column = pl.DataFrame({"lab": target(name)}) if kind == "polars" else pd.DataFrame({"lab": target(name)})
    column = column.convert_dtypes() if kind == "nullable" else column
    column = column.set_axis(frame(X).index) if kind == "pandas" else column
    for values in (column["lab"], column):
        model = make_quick(name).fit(frame(X), values)
        assert model.feature_names_in_.tolist() == COLUMNS
        assert_array_equal(np.reshape(outputs(model, frame(X_TEST)), expected.shape), expected)
    assert not hasattr(model.fit(X, target(name)), "feature_names_in_")


@pytest.mark.parametrize("kind", ["pandas", "polars"])
@each(ESTIMATORS)
def test_reordered_or_renamed_columns_get_scikit_learns_error(name, kind):
    model = make_quick(name, **{"calibrate": True} if "calibrate" in make(name).get_params() else {})
    model.fit(FRAMES[kind](X), target(name))
    methods = "predict predict_proba decision_function predict_interval in_domain transform hidden_layer"
    for method in (getattr(model, method, None) for method in [*methods.split(), "predict_models", "memberships"]):
        for n_rows in (1, 100) if method else ():
            renamed, reordered = FRAMES[kind](X[:n_rows]), FRAMES[kind](X[:n_rows])[COLUMNS[::-1]]
            renamed.columns = ["Feed", *COLUMNS[1:]]
            for frame in (renamed, reordered):
                with pytest.raises(ValueError, match="feature names should match"):
                    method(frame)
    with pytest.warns(UserWarning, match="does not have valid feature names"):
        outputs(model, X[:1])


def spoilt(array, place, value):
    array = array.astype(float if isinstance(value, float) else object)
    array[place] = value
    return array


def bad_rows():
    """Tables, each with what its error must say."""
    text = pd.DataFrame(spoilt(X, (7, 2), "1,5"), columns=COLUMNS).astype({"oxygen": str})
    return [
        (spoilt(X, np.s_[7:9, 2], -np.inf), "infinity.*X, column 2.*row 7"),
        (scipy.sparse.csr_array(spoilt(X, (7, 2), np.inf)), "infinity.*X, column 2.*row 7"),
        (FRAMES["nullable"](spoilt(X, (7, 2), np.inf)), "X, column 'oxygen'.*row 7"),
        (FRAMES["polars"](spoilt(X, (7, 2), np.inf)), "X, column 'oxygen'.*row 7"),
        (text, "X, column 'oxygen'.*row 7.*1,5"),
        (pl.DataFrame(text.to_dict("list")), "X, column 'oxygen'.*row 7.*1,5"),
        (X[:0], "X has 0 sample"),
        (X[:, 0], "X must have one row per sample"),
        ([[1.0, 2, 3, 4], [1.0]], "X is not a rectangular"),
        (X + 1j, "Complex.*X"),
    ]


@pytest.mark.filterwarnings("ignore:X has feature names")
@each(ESTIMATORS)
def test_bad_rows_are_named_in_fit_and_in_predict(name):
    for rows, message in bad_rows():
        with pytest.raises((ValueError, TypeError), match=message):
            make(name).fit(rows, target(name))
        with pytest.raises((ValueError, TypeError), match=message):
            outputs(fitted(name), rows)
    with pytest.raises(TypeError, match=r"X, column 'oxygen'.*time"):
        outputs(fitted(name), FRAMES["pandas"](X).assign(oxygen=pd.Timestamp("2020-01-01")))
    with pytest.warns(UserWarning, match=r"NaN.*X, column 2.*row 0"):
        outputs(fitted(name), spoilt(X[:1], (0, 2), np.nan))
    with pytest.raises(ValueError, match="X has 3 features"):
        outputs(fitted(name), X[:1, :3].copy())


@each(ESTIMATORS)
def test_bad_targets_and_weights_are_named(name):
    good, ones = target(name), np.ones(len(X))
    for values, weights, message in [
        (spoilt(good, 7, np.nan), None, r"\by\b.*row 7"),
        (spoilt(good, 7, np.inf), None, r"\by\b.*row 7"),
        (spoilt(good, 7, None), None, r"\by\b.*row 7"),
        (good[:-1], None, r"X has 120 .*y has 119"),
        (good, spoilt(ones, 7, np.nan), "sample_weight.*row 7"),
        (good, spoilt(ones, 7, -1.0), "sample_weight.*row 7"),
        (good, ones[:-1], "sample_weight.*120"),
        (good, 0 * ones, "sample_weight"),
    ]:
        with pytest.raises((ValueError, TypeError), match=message):
            make(name).fit(X, values, sample_weight=weights)


@each(ESTIMATORS)
def test_every_parameter_refuses_nonsense_by_name(name):
    for parameter in make(name).get_params():
        for value in ("nonsense", -3, np.nan, object()):
            with pytest.raises((ValueError, TypeError), match=rf"\b{parameter}\b"):
                make(name, **{parameter: value}).fit(X, target(name))


@each(ESTIMATORS)
def test_an_array_parameter_of_the_wrong_size_is_named(name):
    wrong = {"variable_weights": [1, 2], "scale_weights": [1] * 17, "hidden_weights": np.ones((3, 23))}
    wrong |= {"hidden_bias": np.ones(5), "input_transform": np.ones((4, 3)), "hidden_layer_sizes": (4, 0)}
    wrong |= {"n_threads": [2]}
    for parameter in sorted(wrong.keys() & make(name).get_params().keys()):
        with pytest.raises(ValueError, match=parameter):
            make_quick(name, **{parameter: wrong[parameter]}).fit(X, target(name))
