"""Cells as users type them: words among numerals, other notations, dates, and levels in other spellings."""

import warnings
from datetime import datetime
from decimal import Decimal
from zoneinfo import ZoneInfo

import catalogue
import numpy as np
import onnxruntime
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from catalogue import ESTIMATORS, PREDICTORS, STREAMING, assert_same, each, make_quick, outputs, target
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import elmfast
from elmfast import ELMRegressor, KernelELMRegressor
from elmfast._data.cells import Cells
from elmfast._data.inputs import read_raw

RNG = np.random.default_rng
FRAME, Y = pd.DataFrame(catalogue.X, columns=list("abcd")), catalogue.y
ROWS = np.arange(len(FRAME))


def read(training, later=None):
    """The numbers of one column, by the vocabulary that the training cells give."""
    vocabulary = read_raw(pd.DataFrame({"a": training}), np.zeros(len(training)), None)[1]
    return vocabulary.read(Cells(pd.DataFrame({"a": training if later is None else later}), "X"))[:]


def seconds(times):
    return [[moment.timestamp()] for moment in pd.to_datetime(times, utc=True)]


def with_words(n_rows, seed):
    """Years of experience, in which two words and a blank each mean something else."""
    rng = RNG(seed)
    years, kind = rng.uniform(0, 10, n_rows).round(2), rng.choice(4, n_rows, p=[0.7, 0.1, 0.1, 0.1])
    cells = np.choose(kind, [years.astype(str), "none", "lots", ""])
    return pd.DataFrame({"years": cells}), np.choose(kind, [years / 3, -2, 6, 1]) + rng.normal(0, 0.05, n_rows)


@pytest.mark.parametrize("kind", [KernelELMRegressor, ELMRegressor])
def test_words_among_numerals_lose_nothing(kind):
    model, (X, y) = kind(random_state=0).fit(*with_words(500, 0)), with_words(200, 1)
    assert np.std(model.predict(X) - y) < 0.08
    assert "column 'years': words such as 'lots'" in str(model.summary())
    assert model.feature_importances_.shape == (1,)
    assert model.in_domain(pd.DataFrame({"years": ["none", "NONE ", "3.21", "several"]})).tolist() == [1, 1, 1, 0]
    assert_allclose(model.predict(pd.DataFrame({"years": [3.0, 6.0]})), [1, 2], atol=0.05)


@each(ESTIMATORS)
def test_one_word_among_numerals_is_a_gap(name):
    blank = FRAME.assign(a=FRAME.a.mask(ROWS % 9 == 0))
    worded = FRAME.assign(a=FRAME.a.astype(str).mask(ROWS % 9 == 0, "136A"))
    expected = outputs(make_quick(name).fit(blank, target(name)), blank)
    assert_array_equal(outputs(make_quick(name).fit(worded, target(name)), worded), expected)


@each(ESTIMATORS)
def test_several_words_go_through_save_and_onnx(name, tmp_path):
    X, y = with_words(120, 0)
    model = make_quick(name).fit(X := X.assign(b=FRAME.b), target(name, y))
    elmfast.save(model, tmp_path / "model.npz")
    assert_array_equal(outputs(elmfast.load(tmp_path / "model.npz"), X), expected := outputs(model, X))
    session = onnxruntime.InferenceSession(elmfast.to_onnx(model).SerializeToString())
    assert_same(session.run(None, {"years": X.years.to_numpy(object), "b": X.b.to_numpy()})[-1], expected, 1e-4)


def test_a_stream_with_words_learns_and_saves(tmp_path):
    (X, y), model = with_words(900, 0), ELMRegressor(random_state=0)
    for rows in np.split(np.arange(900), [50, 51, 200, 600]):
        elmfast.save(model.partial_fit(X.iloc[rows], y[rows]), tmp_path / "model.npz")
        model = elmfast.load(tmp_path / "model.npz")
    assert model.score(*with_words(200, 1)) > 0.99


def test_a_stream_that_began_with_a_word_does_not_take_numbers_for_levels():
    model = ELMRegressor().partial_fit(pd.DataFrame({"flow": ["Bad Input"]}), [1.0])
    with pytest.raises(ValueError, match=r"'flow', began with words.*3\.25"):
        model.partial_fit(pd.DataFrame({"flow": ["3.25"]}), [2.0])


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["0.5", "Bad Input", "0.7"], [0.5, np.nan, 0.7]),
        (["3+", "1", "2"], [np.nan, 1, 2]),
        (["none"] * 50 + [f"{k}.5" for k in range(20)], [np.nan] * 50 + [k + 0.5 for k in range(20)]),
        (["4", "f", "r"], [0, 1, 2]),
        (["a", "a", "a", "a", "1", "2"], [2, 2, 2, 2, 0, 1]),
        (["304L", "316L", "904L"], [0, 1, 2]),
        (["1st", "2nd", "3rd", "4th", "5th", "6th", "7th"], range(7)),
        (["36 months", "60 months"], [0, 1]),
        (["1 High", "2 Low", "3 Mid"], [0, 1, 2]),
        (["1980 Q1", "1980 Q2", "1981 Q1", "1981 Q2", "1982 Q1", "1982 Q2"], range(6)),
        (["10-19", "20-29", "30-"], [0, 1, 2]),
        (["Marathon 2019", "Mayor 2020", "TIC 101"], [0, 1, 2]),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_column_is_numbers_or_a_category(cells, expected):
    assert_array_equal(read(cells)[:, 0], expected)


def test_whole_numbers_as_text_warn_that_they_may_be_labels():
    with pytest.warns(UserWarning, match="'a'.*categorical"):
        assert read(["30", "10"])[:, 0].tolist() == [30, 10]


OTHER_NUMERALS = ["1,5", "1,234.5", "1.234,5", "1 234", "1\u202f234,5", "1'234.5", "1,23,456", "−3.2", "–3", "12.50-"]


@pytest.mark.parametrize("text", [*OTHER_NUMERALS, "(12.50)", "1,5e-3", "1e−3", ",5"])
def test_one_number_in_another_notation_is_refused(text):
    cells = ["1.5", "2.5", text, "none"]
    for arguments in ((cells,), ([1.0, 2.0], cells), ([1.0, np.nan], cells[:3])):
        with pytest.raises(ValueError, match=r"column 'a', first at row 2: .*another notation.*read_csv"):
            read(*arguments)


@pytest.mark.parametrize(
    "pattern", ["{:.2f} kg", "{:.0f}kg", "{:.1f}%", "${:,.2f}", "EUR {:.2f}", "{:.1f} °C", "{:.1f} m3/h"]
)
def test_a_unit_on_most_cells_is_refused(pattern):
    cells = ["none", *map(pattern.format, RNG(0).uniform(-50, 5000, 40))]
    for arguments in ((cells,), ([1.0, np.nan], cells)):
        with pytest.raises(ValueError, match=r"column 'a', first at row 1: .*str\.replace"):
            read(*arguments)
    assert len(np.unique(read(pd.Categorical(cells)))) == 41


@each(ESTIMATORS)
def test_every_estimator_refuses_another_notation_in_one_row_and_in_many(name):
    model = make_quick(name).fit(FRAME.assign(b=FRAME.b.mask(ROWS == 3)), target(name))
    for wrong in (FRAME.assign(b=FRAME.b.map("{:.2f} kg".format)), FRAME.assign(b="1,5")):
        for call in (
            lambda X: outputs(model, X[:1]),
            lambda X: outputs(model, X),
            lambda X: model.fit(X, target(name)),
        ):
            with pytest.raises(ValueError, match="column 'b', first at row 0"):
                call(wrong)


def test_a_word_or_a_decimal_comma_in_y_is_refused():
    for text in ("<0.05", "1,5"):
        with pytest.raises(ValueError, match=f"y, first at row 7: '{text}'"):
            ELMRegressor().fit(FRAME, pd.Series(Y).astype(str).mask(ROWS == 7, text))


DAYS = ["%m/%d/%Y", "%d/%m/%Y", "%d.%m.%y", "%m-%d-%y", "%d-%b-%Y", "%d-%b-%y", "%d%b%Y", "%B %d, %Y", "%Y/%m/%d"]
CLOCKS = ["", " %H:%M", " %H:%M:%S.%f", " %I:%M:%S %p", " %H:%M +0100", " %H:%M UTC"]


@pytest.mark.parametrize("clock", CLOCKS)
@pytest.mark.parametrize("day", [*DAYS, " %Y-%m-%d", "%A, %d %B %Y"])
def test_dates_in_any_one_notation(day, clock):
    times = pd.Timestamp("2021-01-01") + pd.to_timedelta(RNG(0).integers(10**8, size=40), "s")
    texts = times.strftime(day + clock)
    expected = seconds([datetime.strptime(text, day + clock.replace("+0100", "%z")) for text in texts])
    assert_array_equal(read(texts), expected)


def test_dates_with_a_varying_time_of_day_and_words():
    texts = ["7/29/2010", "8/1/2010 0:30", None, "never", "12/3/2010 5:00 pm"]
    expected = seconds(["2010-07-29 00:00", "2010-08-01 00:30", "2010-12-03 17:00"])
    assert_array_equal(read(texts), np.column_stack([np.insert(expected, [2, 2], np.nan), [0, 0, 0, 1, 0]]))
    for text in ("17:00 13/12/2010", "Dec 13, 2010 at 5:00 PM", "20101213T170000"):
        assert_array_equal(read([text]), seconds(["2010-12-13 17:00"]))
    assert_array_equal(read(["1991-09", "1992-05"]), read(["09/1991", "05/1992"]))
    assert_array_equal(
        read(["Mon Jan 15 10:00:00 2024", "Tue Jan 16 00:00:00 2024"])[:1], seconds(["2024-01-15 10:00"])
    )
    assert_array_equal(read(["1991 Sep", "1992 May"]), seconds(["1991-09-01", "1992-05-01"]))


@pytest.mark.parametrize(
    ("texts", "words"),
    [
        (["1/2/2024", "3/4/2024"], "day and the month cannot be told apart in X, column 'a'"),
        (["01/01/2020", "01/01/2021"], "day and the month"),
        (["01/01/15", "01/06/17", "01/12/20"], "day and the month"),
        (["24-03-15", "24-04-02", "24-05-28"], "day and the year"),
        (["13/1/2024", "14/1/2024", "1/15/2024"], "row 2: '1/15/2024'"),
        (["13. Apr 2024", "14. Mai 2024"], "row 1: '14. Mai 2024'"),
        (["13/1/2024 10:00 CET"], "row 0.*another notation"),
        (["13/1/2024", "31/2/2024"], "row 1: '31/2/2024'"),
        (["13/1/2024 10:00", "14/1/2024 10:00", "15/1/2024 10:00 +01:00"], "row 2.*with a zone"),
    ],
)
def test_dates_that_are_unclear_are_refused(texts, words):
    with pytest.raises(ValueError, match=words):
        read(texts)


@pytest.mark.parametrize("notation", ["%d/%m/%Y", "%m/%d/%Y"])
def test_the_notation_is_fixed_at_fit_and_saved(notation, tmp_path):
    days = pd.DataFrame({"day": pd.date_range("2024-01-01", periods=len(Y))})
    texts = days.assign(day=days.day.dt.strftime(notation))
    elmfast.save(make_quick("ELMRegressor").fit(texts, ROWS), tmp_path / "model.npz")
    model, expected = elmfast.load(tmp_path / "model.npz"), make_quick("ELMRegressor").fit(days, ROWS).predict(days)
    for frame in (texts, days, days.astype(str)):
        assert_allclose(model.predict(frame[33:34]), expected[33:34])  # the 3rd of February
    with pytest.raises(ValueError, match="another notation"):
        model.predict(days.assign(day=days.day.dt.strftime("%d/%m/%Y" if notation[1] == "m" else "%m/%d/%Y")))


def test_the_repeated_autumn_hour_is_two_hours():
    twice = [datetime(2025, 10, 26, 2, 30, tzinfo=ZoneInfo("Europe/Berlin"), fold=fold) for fold in (0, 1)]
    assert np.diff(read(pd.Series(twice, dtype=object))[:, 0]) == 3600


@pytest.mark.parametrize(
    ("levels", "later", "expected"),
    [
        (["Lean", "Rich A"], ["lean ", "\xa0RICH  a", "richer"], [0, 1, -1]),
        (["01", "02", "1.10"], [2, 1, 1.1, 3], [1, 0, 2, -1]),
        ([1, 2], ["02", " 1.0"], [1, 0]),
        (["FALSE", "TRUE"], [True, False], [1, 0]),
        (["A", "a"], ["a ", " A"], [1, 0]),
        (["01", "1.0"], [1], [-1]),
        ([0.1, 0.2], np.array([0.2], np.float32), [1]),
        ([4, 6], [Decimal("6.0")], [1]),
        (pd.to_datetime(["2024-01-01", "2024-01-02"]), pd.to_datetime(["2024-01-02"]), [1]),
        (pd.cut([1, 50], [0, 30, 70]), ["(30.0, 70.0]", "(0, 30]"], [1, 0]),
    ],
)
def test_a_level_in_another_spelling_is_that_level(levels, later, expected):
    assert read(pd.Categorical(levels), later)[:, 0].tolist() == expected


def test_bands_keep_their_names_in_pyarrow():
    frame = pd.DataFrame({"band": pd.cut(ROWS, [-1, 30, 70, 200])})
    model = make_quick("ELMRegressor").fit(frame, Y)
    for n_rows in (1, len(Y)):
        assert_array_equal(model.predict(pa.table(frame[:n_rows])), model.predict(frame[:n_rows]))


def test_cells_that_are_no_values_are_refused():
    for cell in ([1.0, 2.0], {"a": 1}, 1j):
        with pytest.raises(TypeError, match=f"column 'a', first at row 1, but a {type(cell).__name__}"):
            read([None, cell, "2.5"])


def test_flags_that_come_back_as_text():
    assert_array_equal(read([True, False], ["False", "TRUE", "Bad Input"])[:, 0], [0, 1, np.nan])


@each(PREDICTORS)
def test_mostly_unknown_levels_warn(name):
    frame = FRAME.assign(grade=np.where(ROWS % 2, "lean", "rich"))
    model = make_quick(name).fit(frame, target(name))
    with pytest.warns(UserWarning, match="Most rows .* column 'grade', first at row 40"):
        model.predict(frame.assign(grade=frame.grade.mask(ROWS >= 40, "other")))
    with warnings.catch_warnings(action="error"):
        model.predict(frame.assign(grade=frame.grade.str.upper().mask(ROWS < 40, "other")))


def test_a_stream_adds_no_level_for_another_spelling():
    frame = FRAME.assign(grade=np.where(ROWS % 2, "lean", "rich"))
    model, twin = (make_quick("ELMRegressor").fit(frame, Y) for _ in range(2))
    model.partial_fit(frame.assign(grade=frame.grade.str.title()), Y)
    assert_array_equal(model.predict(frame), twin.partial_fit(frame, Y).predict(frame))


LEVELS = {
    "bands": pd.cut(catalogue.X[:, 0], [-1, 0, 1, 2]),
    "months": pd.Categorical(pd.period_range("2024-01", periods=3, freq="M")[ROWS % 3]),
    "days": pd.Categorical(pd.date_range("2024-01-01", periods=3, tz="Asia/Tokyo")[ROWS % 3]),
    "flags": pd.Categorical(np.where(ROWS % 7, ROWS % 2 == 0, None)),
    "mixed": np.array([1, "a", 2.5, b"b", (1, 2), None], object)[ROWS % 6],
}


@pytest.mark.parametrize("levels", LEVELS.values(), ids=LEVELS)
def test_a_level_has_one_name_for_any_number_of_rows(levels):
    frame = pd.DataFrame({"level": levels, "b": FRAME.b})
    model = make_quick("ELMRegressor").fit(frame, y := frame.level.factorize()[0])
    for new in (frame, frame.astype(object), pd.concat([frame] * 40)):
        for n_rows in (1, 64, 65, len(new)):
            assert_allclose(model.predict(new[:n_rows]), np.resize(y, n_rows), atol=0.3)


CELLS = st.sampled_from([1.5, 2, "3.5", " 4 ", "", None, np.nan, "none", "None ", "136A", "1,5", "3 kg", True, "true"])


@settings(max_examples=150, deadline=None, derandomize=True)
@given(st.lists(CELLS, min_size=2, max_size=12), CELLS)
def test_one_row_is_read_as_many_are(training, cell):
    def outcome(call, *arguments):
        try:
            return call(*arguments)
        except ValueError as error:
            return str(error)

    def frame(cells):
        return pd.DataFrame({"a": pd.Series(cells, dtype=object), "b": 1.0})

    with warnings.catch_warnings(action="ignore"):
        model = outcome(make_quick("ELMRegressor").fit, frame(training), np.arange(len(training)))
        if isinstance(model, str):
            assert "column 'a'" in model
            return
        one, many = (outcome(model.predict, frame([cell] * n_rows)) for n_rows in (1, 3000))
    assert one == many if isinstance(one, str) else np.allclose(one, many)


@each(ESTIMATORS)
def test_the_same_labels_in_another_order_are_refused(name):
    y, mixed = pd.Series(target(name)), FRAME.sort_values("a")
    model = make_quick(name).fit(mixed, y.loc[mixed.index])
    calls = [
        model.fit,
        *(getattr(model, each) for each in ("partial_fit", "score", "memberships") if hasattr(model, each)),
    ]
    for call in calls:
        with pytest.raises(ValueError, match=r"X and y have the same index.*y\.loc\[X\.index\]"):
            call(mixed, y)
    with pytest.raises(ValueError, match="X and sample_weight have the same index"):
        model.fit(FRAME, y, sample_weight=mixed.a.abs())
    expected = outputs(model.fit(FRAME, y), FRAME)
    assert_array_equal(outputs(model.fit(FRAME, y.set_axis(ROWS + 1000)), FRAME), expected)


@each(STREAMING)
def test_a_streams_first_batch_in_another_order_is_refused(name):
    classes = {"classes": [0, 1]} if name == "ELMClassifier" else {}
    with pytest.raises(ValueError, match="same index"):
        make_quick(name).partial_fit(FRAME, pd.Series(target(name))[::-1], **classes)


@pytest.mark.parametrize("convert", [pa.record_batch, pa.table])
@each(ESTIMATORS)
def test_pyarrow_tables_and_batches(name, convert):
    frame = FRAME.assign(grade=np.where(ROWS % 2, "lean", "rich"))
    expected, arrow = outputs(make_quick(name).fit(frame, target(name)), frame), convert(frame)
    model = make_quick(name).fit(arrow, convert({"y": target(name)})["y"], pa.array(np.ones(len(Y))))
    assert model.feature_names_in_.tolist() == list(frame)
    for n_rows in (1, len(Y)):
        assert_same(outputs(model, arrow[:n_rows]), expected[:n_rows], 1e-5)
        with pytest.raises(ValueError, match="feature names"):
            outputs(model, arrow.select(list(frame)[::-1])[:n_rows])


def test_polars_reads_words_and_dates_as_pandas_does():
    X, y = with_words(len(Y), 0)
    X["day"] = pd.date_range("2024-01-01", periods=len(Y)).strftime("%d.%m.%Y")
    expected, frame = make_quick("ELMRegressor").fit(X, y).predict(X), pl.from_pandas(X)
    assert_array_equal(make_quick("ELMRegressor").fit(frame, y).predict(frame), expected)


def test_a_header_of_tags_and_units():
    frame = FRAME.set_axis(pd.MultiIndex.from_arrays([list("abcd"), ["C", "t/h", "bar", "%"]]), axis=1)
    model = make_quick("ELMRegressor").fit(frame, Y)
    with warnings.catch_warnings(action="error"):
        assert_array_equal(model.predict(frame), make_quick("ELMRegressor").fit(FRAME, Y).predict(FRAME))
    with pytest.raises(ValueError, match="feature names"):
        model.predict(frame.iloc[:, ::-1])


def test_any_names_in_an_onnx_graph():
    names = ["", "_", "label", "label_", "constant_0", "Concat_15", "Unsqueeze_0", "T °C $x$"]
    frame = pd.DataFrame(dict.fromkeys(names, FRAME.a)).assign(grade=np.where(ROWS % 2, "lean", "rich"))
    model = make_quick("ELMClassifier").fit(frame, Y > 1)
    session = onnxruntime.InferenceSession(elmfast.to_onnx(model).SerializeToString())
    inputs = [each.name for each in session.get_inputs()]
    assert inputs[4:] == [*names[4:], "grade"]
    feed = dict(zip(inputs, (frame[name].to_numpy() for name in frame), strict=True))
    assert_array_equal(session.run(["label"], feed)[0], model.predict(frame))
