"""Raw frames: categories, gaps and times, in every library's frame and through every method."""

import warnings
from datetime import date, timedelta
from decimal import Decimal
from functools import cache
from itertools import pairwise

import catalogue
import numpy as np
import onnxruntime
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from catalogue import ESTIMATORS, assert_same, each, make_quick, outputs
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone

import elmfast
from elmfast import ELMRegressor, KernelELMRegressor
from elmfast._data import blocks, tables
from elmfast._data.cells import Cells
from elmfast._data.encoded import apply_to_cells
from elmfast._data.few_rows import few_usual_rows
from elmfast._data.inputs import read_raw
from elmfast._data.survey import Reading, encode_training

GRADES = {"dry": 0.0, "lean": 3.0, "rich": -2.0, None: 1.0}


def plant(n_rows, seed=0):
    rng = np.random.default_rng(seed)
    flow, heat = rng.normal(size=(2, n_rows))
    grade, batch = rng.choice(list(GRADES), n_rows), rng.integers(40, size=n_rows)
    frame = pd.DataFrame({"flow": flow, "heat": np.where(rng.random(n_rows) < 0.1, np.nan, heat), "grade": grade})
    frame["batch"], frame["on"] = pd.Categorical([f"b{number}" for number in batch]), rng.random(n_rows) < 0.5
    frame["at"] = pd.Timestamp("2024-03-30", tz="Europe/Oslo") + pd.to_timedelta(rng.integers(9999, size=n_rows), "min")
    y = 2 * flow + 0.1 * heat + [GRADES[each] for each in grade] + batch % 2 + frame["on"].to_numpy()
    return frame, y + rng.normal(0, 0.1, n_rows)


X, y = plant(400)
NEW, Y_NEW = plant(200, seed=1)


def read(frame, sample_weight=None):
    raw, vocabulary = read_raw(frame, np.zeros(len(frame)), sample_weight)
    return encode_training(raw, vocabulary, Reading(keeps_codes=True))


def encoded(frame, later=None, sample_weight=None):
    schema = read(frame, sample_weight)[1]
    return apply_to_cells(np.asarray, schema, False, Cells(frame if later is None else later, "X"))


@cache
def fitted(kind):
    return kind(random_state=0).fit(X, y)


def test_the_encoded_rows():
    frame = pd.DataFrame({"a": [1, None, 3, 9], "b": ["z", "y", None, "z"], "c": pd.array([True, None, False, True])})
    rows, schema = read(frame)
    assert_array_equal(rows.load().X, [[1, 2, 1, 0, 0], [3, 1, 1, 1, 1], [3, 0, 0, 0, 0], [9, 2, 1, 0, 0]])
    assert rows.levels.tolist() == [0, 3, 0, 0, 0]
    assert schema.origins.tolist() == [0, 1, 2, 0, 2]
    assert encoded(frame, frame.assign(b="new"))[:, 1].tolist() == [-1] * 4


@pytest.mark.parametrize("n_rows", [1, 3, 200])
def test_every_kind_of_frame_gives_the_same_rows(n_rows):
    expected, new = encoded(X, NEW)[:n_rows], NEW[:n_rows]
    backwards = new.assign(batch=new.batch.cat.reorder_categories(new.batch.cat.categories[::-1]))
    frames = pl.from_pandas(new), pa.table(new), new.convert_dtypes(), new.astype(object), new.to_numpy(), backwards
    tables = [pa.table(new[:100]), pa.table(backwards[100:])]  # Under pandas 2, an empty piece has no type.
    pieces = pd.concat([new[:100], new[100:]]), pa.concat_tables(tables, promote_options="default")
    for frame in frames + pieces * (n_rows > 100):
        assert_array_equal(encoded(X, frame), expected)
    for training in (pl.from_pandas(X), pa.table(X), X.to_numpy()):
        assert_array_equal(encoded(training, new), expected)
    assert_array_equal(encoded(X[::-1], new), expected)


@pytest.mark.parametrize("convert", [pd.DataFrame, pl.from_pandas, pa.table])
def test_the_short_way_gives_the_same_rows_or_none(convert):
    schema, names = fitted(ELMRegressor).schema_, list(X)
    assert_array_equal(
        few_usual_rows(convert(NEW), names, schema), apply_to_cells(np.asarray, schema, False, Cells(NEW, "X"))
    )
    changes = {"flow": np.nan}, {"heat": np.inf}, {"grade": "new"}, {"flow": "1,5"}, {"flow": NEW["at"]}, {"at": 1.0}
    for frame in (NEW[names[::-1]], *(NEW.assign(**change) for change in changes)):
        assert few_usual_rows(convert(frame[:1]), names, schema) is None


def test_times_are_the_same_in_every_unit_and_zone():
    at = X[["at"]]
    expected = [[moment.timestamp()] for moment in at["at"]]
    for unit in ("ms", "us", "ns"):
        for zone in ("UTC", "Asia/Tokyo"):
            assert_array_equal(encoded(at, at.astype(f"datetime64[{unit}, {zone}]")), expected)
            assert_array_equal(encoded(at, pl.from_pandas(at).cast(pl.Datetime(unit, zone))), expected)
    with pytest.raises(TypeError, match=r"time with a zone in X, column 'at'"):
        encoded(at, at.assign(at=at["at"].dt.tz_localize(None)))


@pytest.mark.parametrize("frame_of", [pd.DataFrame, pl.DataFrame, pa.table])
def test_dates_durations_and_decimals(frame_of):
    columns = {
        "day": [date(1970, 1, 2), None],
        "text": ["1970-01-01 00:01", "1970-01-01T00:02:30"],
        "age": [timedelta(minutes=2), timedelta(milliseconds=1)],
        "price": [Decimal("1.5"), Decimal("2.5")],
    }
    assert_array_equal(encoded(frame_of(columns)), [[86400, 60, 120, 1.5, 0], [86400, 150, 0.001, 2.5, 1]])


def test_a_level_is_matched_by_its_value_whatever_its_type():
    frame = pd.DataFrame({"cylinders": pd.Categorical([4, 6, 8])})
    for later in ([8, 4, 5], [8.0, 4.0, 5.5], ["8", "4", "5"]):
        assert encoded(frame, pd.DataFrame({"cylinders": later}))[:, 0].tolist() == [2, 0, -1]


def test_whole_weights_are_repeated_rows():
    counts = np.where(X.batch == "b3", 0, np.arange(len(X)) % 3)
    assert_array_equal(encoded(X, NEW, counts), encoded(X.loc[X.index.repeat(counts)], NEW))


def test_large_tables_are_encoded_block_by_block(monkeypatch):
    expected = make_quick("ELMRegressor").fit(X, y).predict(NEW)
    for module in (blocks, tables):
        monkeypatch.setattr(module, "BLOCK_BYTES", 0)
    assert_same(make_quick("ELMRegressor").fit(X, y).predict(NEW), expected)


@each(ESTIMATORS)
def test_a_frame_goes_through_fit_save_and_onnx(name, tmp_path):
    model = make_quick(name).fit(X, catalogue.target(name, y))
    new = NEW.assign(grade=NEW.grade.replace("dry", "unheard of"))
    expected = outputs(model, new)
    assert model.n_features_in_ == X.shape[1]
    elmfast.save(model, tmp_path / "model.npz")
    assert_array_equal(outputs(elmfast.load(tmp_path / "model.npz"), new), expected)
    inputs = {name: new[name].to_numpy(float) for name in ("flow", "heat", "on")}
    inputs |= {name: new[name].astype(object).fillna("").to_numpy() for name in ("grade", "batch")}
    inputs["at"] = np.array([moment.timestamp() for moment in new["at"]])
    session = onnxruntime.InferenceSession(elmfast.to_onnx(model).SerializeToString())
    assert_same(session.run(None, inputs)[-1], expected, 1e-4)


def test_a_column_may_have_an_outputs_name():
    frame = NEW[["batch"]].rename(columns={"batch": "label"})
    model = make_quick("ELMClassifier").fit(frame, Y_NEW > 0)
    session = onnxruntime.InferenceSession(elmfast.to_onnx(model).SerializeToString())
    assert_array_equal(session.run(["label"], {"label_": frame.label.to_numpy(object)})[0], model.predict(frame))


@pytest.mark.parametrize("kind", [KernelELMRegressor, ELMRegressor])
def test_a_default_fit_learns_from_the_frame_and_reports_by_its_columns(kind):
    model = fitted(kind)
    assert model.score(NEW, Y_NEW) > 0.98
    importances = dict(zip(X, model.feature_importances_, strict=True))
    assert min(importances["flow"], importances["grade"]) > 0.3
    assert importances["at"] < 0.01


@pytest.mark.parametrize("kind", [KernelELMRegressor, ELMRegressor])
@pytest.mark.parametrize(("column", "value", "n_warnings"), [("grade", "unheard of", 0), ("flow", np.nan, 1)])
def test_an_unseen_cell_is_doubted_and_leaves_the_other_rows_alone(kind, column, value, n_warnings):
    model, spoilt = fitted(kind), NEW.copy()
    spoilt.loc[:99, column] = value
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        predicted = model.predict(spoilt)
        assert [f"'{column}'" in str(each.message) for each in caught] == [True] * n_warnings
        (lower, upper), inside = model.predict_interval(spoilt), model.in_domain(spoilt)
    usual_lower, usual_upper = model.predict_interval(NEW)
    assert_allclose(predicted[100:], model.predict(NEW)[100:])
    assert_allclose(upper[100:], usual_upper[100:])
    assert not inside[:100].any()
    assert inside[100:].mean() > 0.9
    assert ((upper - lower) > (usual_upper - usual_lower))[:100].all()
    assert ((lower < Y_NEW) & (upper > Y_NEW))[:100].mean() > 0.8


@pytest.mark.parametrize("kind", [KernelELMRegressor, ELMRegressor])
def test_fitted_values_rebuild_the_model_of_a_frame(kind):
    spoilt = X.assign(flow=X.flow.where(X.index != 5, -9999))
    model = kind(random_state=0, loss="squared").fit(spoilt, y)
    left = {name for name, value in model.get_params().items() if str(value) in ("auto", "None")} - {"n_centers"}
    given = {name: getattr(model, f"{name}_") for name in left if hasattr(model, f"{name}_")}
    assert_same(clone(model).set_params(**given).fit(spoilt, y).predict(NEW), model.predict(NEW), 1e-3)


@each(["KernelELMRegressor", "ELMRegressor"])
def test_a_weight_for_each_of_the_users_columns(name):
    model = make_quick(name, variable_weights=[1, 0, 0, 1, 1, 1]).fit(X, y)
    assert_same(model.predict(NEW.assign(heat=np.nan, grade="dry")), model.predict(NEW))


@pytest.mark.parametrize("kind", [KernelELMRegressor, ELMRegressor])
def test_a_level_at_settings_that_only_others_had_is_out_of_domain(kind):
    frame = pd.DataFrame({"flow": np.tile(catalogue.X[:40, 0], 3) + np.repeat([0, 8, 16], 40)})
    frame["grade"] = np.repeat(["a", "b", "c"], 40)
    model = make_quick(kind.__name__).fit(frame, frame.flow)
    assert model.in_domain(frame).all()
    assert not model.in_domain(frame[:40].assign(grade="c")).any()


def test_a_stream_learns_a_new_level():
    known = (X.grade != "lean").to_numpy()
    model, (more, more_y) = ELMRegressor(random_state=0).fit(X[known], y[known]), plant(1500, seed=2)
    with pytest.raises(ValueError, match="infinity"):
        model.partial_fit(more.assign(flow=np.inf), more_y)
    assert "lean" not in model.schema_.vocabulary.fields[2].labels
    assert model.partial_fit(more, more_y).score(NEW, Y_NEW) > 0.95


@pytest.mark.parametrize("known", ["a", "ab"])
def test_a_stream_learns_new_levels_of_a_category_that_had_one_or_two(known):
    rng, effects = np.random.default_rng(0), pd.Series({"a": 0, "b": 2, "c": -3, "d": 4})
    frame = pd.DataFrame({"flow": rng.normal(size=1500), "grade": rng.choice(effects.index, 1500)})
    target, first = frame.flow + frame.grade.map(effects) + rng.normal(0, 0.1, 1500), frame.grade.isin(list(known))
    model = ELMRegressor(random_state=0).fit(frame[first][:200], target[first][:200])
    assert model.partial_fit(frame[500:], target[500:]).score(frame[:500], target[:500]) > 0.99


def test_a_stream_from_one_row_finds_its_categories_and_gaps(tmp_path):
    late, model = X.assign(grade=X.grade.where(X.index > 2), heat=X.heat.where(X.index > 0)), make_quick("ELMRegressor")
    for start, stop in pairwise([0, 1, 2, 3, 4, 5, 20, 21, 150, 400]):
        model.partial_fit(late[start:stop], y[start:stop])
        elmfast.save(model, tmp_path / "model.npz")
        model = elmfast.load(tmp_path / "model.npz")
    batch = make_quick("ELMRegressor").fit(late, y)
    assert [each.kind for each in model.schema_.vocabulary.fields] == [
        each.kind for each in batch.schema_.vocabulary.fields
    ]
    assert_array_equal(model.schema_.origins, batch.schema_.origins)
    assert model.score(NEW, Y_NEW) > batch.score(NEW, Y_NEW) - 0.1


def test_an_empty_column_has_no_effect():
    model = make_quick("KernelELMRegressor").fit(X.assign(note=None), y)
    assert_array_equal(model.predict(NEW.assign(note="late")), model.predict(NEW.assign(note=None)))
    assert_same(model.predict(NEW.assign(note=7.0)), make_quick("KernelELMRegressor").fit(X, y).predict(NEW))


def test_masked_cells_are_gaps(tmp_path):
    masked = np.ma.masked_array(catalogue.X, catalogue.X > 2)
    expected = encoded(masked.filled(np.nan))
    assert expected.shape[1] > masked.shape[1]
    assert_array_equal(encoded(masked), expected)
    with pytest.importorskip("netCDF4").Dataset(tmp_path / "plant.nc", "w") as file:
        axes = [file.createDimension(name, length) for name, length in zip("rc", masked.shape, strict=True)]
        variable = file.createVariable("X", "f8", axes, fill_value=-9999)
        variable[:] = masked
        assert_array_equal(encoded(variable), expected)


def test_a_masked_label_is_missing():
    with pytest.raises(ValueError, match=r"NaN.*y.*row 7"):
        make_quick("ELMClassifier").fit(X, np.ma.masked_array(y > 0, np.arange(len(y)) == 7))


@each(ESTIMATORS)
def test_numbers_too_small_or_large_to_square_are_refused(name):
    with pytest.raises(ValueError, match="X, column 0, holds values too small"):
        catalogue.fit(name, 1e-170 * catalogue.X)
    for factor in () if name in catalogue.CLASSIFIERS else (1e-170, 1e170):
        with pytest.raises(ValueError, match="y holds values too"):
            catalogue.fit(name, y=factor * catalogue.y)


def test_float32_takes_the_targets_that_it_can_hold():
    model = make_quick("ELMRegressor", dtype="float32")
    expected = model.fit(catalogue.X, catalogue.y).predict(catalogue.X)
    for factor in (1e-29, 1e29):
        assert_same(model.fit(catalogue.X, factor * catalogue.y).predict(catalogue.X) / factor, expected, 1e-3)
        with pytest.raises(ValueError, match="float32"):
            model.fit(catalogue.X, factor**3 * catalogue.y)


def test_xarray_is_read_as_an_array():
    array = pytest.importorskip("xarray").DataArray
    expected = make_quick("FuzzyCRegressor").fit(catalogue.X, catalogue.y).predict(catalogue.X)
    for rows in (array(catalogue.X), array(catalogue.X).chunk(50)):
        assert_array_equal(make_quick("FuzzyCRegressor").fit(rows, array(catalogue.y)).predict(rows), expected)
