"""Fits on Dask collections equal the fits on one machine."""

import multiprocessing
import os

import numpy as np
import pytest

import elmfast
from elmfast import ELMRegressor, KernelELMRegressor
from elmfast._data.pairing import in_one_order
from elmfast._threads import use_threads

da = pytest.importorskip("dask.array")
dd = pytest.importorskip("dask.dataframe")
distributed = pytest.importorskip("distributed")
pd = pytest.importorskip("pandas")

CHUNKS = (700, 0, 1, 1299, 0, 1000)
NAMES = ["flow", "heat", "speed", "load"]
ROBUST = {"loss": "correntropy", "bandwidth": 1.0, "max_iter": 2}
ELM = {"n_hidden": 40, "alpha": 0.01, "input_scale": 1.0, "random_state": 0}
KERNEL = {"gamma": 0.2, "alpha": 0.01, "n_centers": 120, "random_state": 0}


@pytest.fixture(scope="module")
def client():
    loopback = {"host": "127.0.0.1", "dashboard_address": None, "worker_dashboard_address": None}
    # Without a dashboard the scheduler still serves HTTP.
    scheduler = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    with (
        distributed.LocalCluster(n_workers=2, threads_per_worker=1, scheduler_kwargs=scheduler, **loopback) as cluster,
        distributed.Client(cluster, set_as_default=False) as client,
    ):
        yield client


@pytest.fixture
def on_cluster(client):
    with pytest.importorskip("dask").config.set(scheduler=client):
        yield client


@pytest.fixture(scope="module")
def rows():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(sum(CHUNKS), 4)) * [1, 10, 0.1, 1] + [0, 300, 0, 0]
    y = np.sin(X[:, 0]) + X[:, 2] * X[:, 3] * 5 + rng.normal(0, 0.1, len(X))
    y[::40] += 8
    return X, y


def chunked(X):
    return da.from_array(X, (CHUNKS, *X.shape[1:]))


def assert_same(ours, local, X):
    np.testing.assert_allclose(ours.predict(X), local.predict(X), rtol=0, atol=1e-8)


@pytest.mark.parametrize("loss", [{}, ROBUST], ids=["squared", "correntropy"])
@pytest.mark.parametrize(("kind", "settings"), [(ELMRegressor, ELM), (KernelELMRegressor, KERNEL)])
def test_uneven_and_empty_chunks(on_cluster, rows, kind, settings, loss):
    X, y = rows
    ours, local = kind(**settings, **loss).fit(chunked(X), da.from_array(y, 900)), kind(**settings, **loss).fit(X, y)
    assert_same(ours, local, X)
    np.testing.assert_allclose(ours.robust_weights_, local.robust_weights_, atol=1e-8)


def test_spawned_workers_fit_within_their_share_of_threads(client, rows):
    def fit_there(X, y):
        with use_threads(None) as n_threads:
            model = ELMRegressor(**ELM).fit(X, y)
        return model, n_threads, type(multiprocessing.current_process()).__name__

    for worker in client.nthreads():
        model, n_threads, process = client.submit(fit_there, *rows, workers=[worker], pure=False).result()
        assert (n_threads, process) == (1, "SpawnProcess")
        assert_same(model, ELMRegressor(**ELM).fit(*rows), rows[0])


def test_iterated_centres(rows):
    rng = np.random.default_rng(1)
    X = rng.normal(size=(30_000, 4))
    y = np.sin(X[:, 0] * X[:, 1]) + rng.normal(0, 0.1, len(X))
    settings = {**KERNEL, "n_centers": 600, "gamma": 0.5}
    ours = KernelELMRegressor(**settings).fit(da.from_array(X, (7000, 4)), y)
    assert "conjugate" in ours.solver_
    assert_same(ours, KernelELMRegressor(**settings).fit(X, y), X[:2000])


def test_a_worker_lost_mid_fit(on_cluster, rows, tmp_path):
    X, y = rows
    (marker := tmp_path / "calls").write_text("")

    def exit_on_second_call(block):
        marker.write_text(calls := marker.read_text() + "x")
        if calls == "xx":
            os._exit(1)
        return block

    fatal = da.from_array(X[2000:], -1).map_blocks(exit_on_second_call, meta=X[:0])
    ours = ELMRegressor(**ELM).fit(da.concatenate([da.from_array(X[:2000], (500, 4)), fatal]), y)
    assert len(marker.read_text()) > 2
    assert_same(ours, ELMRegressor(**ELM).fit(X, y), X)


def test_frames_weights_and_several_targets(rows):
    X, y = rows
    frame = pd.DataFrame(X, columns=NAMES).assign(a=y, b=-y, w=np.arange(len(y)) % 3, at=np.arange(len(y)))
    kept, lazy = frame[frame.index > 900], dd.from_pandas(frame, npartitions=5)
    lazy = lazy[lazy["at"] > 900]
    ours = ELMRegressor(**ELM).fit(lazy[NAMES], lazy[["a", "b"]], sample_weight=lazy.w)
    local = ELMRegressor(**ELM).fit(kept[NAMES], kept[["a", "b"]], sample_weight=kept.w)
    assert list(ours.feature_names_in_) == NAMES
    np.testing.assert_allclose(ours.predict(lazy[NAMES]).compute(), local.predict(kept[NAMES]), rtol=0, atol=1e-8)
    with pytest.raises(ValueError, match="feature names"):
        ours.predict(lazy[NAMES[::-1]])


def lazy_plant(rows):
    X, y = rows[0][:600], rows[1][:600]
    frame = pd.DataFrame(X, columns=NAMES).assign(y=y, key=np.arange(600), w=1 + np.arange(600) % 3)
    return dd.from_pandas(frame.assign(shift=frame.key % 7), 4)


def merged(lazy):
    return lazy.drop(columns="y").merge(lazy[["key", "y"]].repartition(npartitions=3))


REORDERED = {
    "merge": merged,
    "shuffle": lambda lazy: lazy.shuffle("shift"),
    "set_index": lambda lazy: lazy.set_index("shift", drop=False),
    "unseeded": lambda lazy: lazy.map_partitions(lambda part: part.sample(frac=1)),
    "sort": lambda lazy: lazy.sort_values("shift"),
    "shuffle by tasks": lambda lazy: lazy.shuffle("shift", shuffle_method="tasks"),
    "broadcast": lambda lazy: lazy.drop(columns="y").merge(
        lazy[["key", "y"]].repartition(npartitions=2), broadcast=True, shuffle_method="tasks"
    ),
    "drop_duplicates": lambda lazy: lazy.drop_duplicates("key", split_out=3),
    "unseeded, but for the first": lambda lazy: lazy.map_partitions(
        lambda part: part.sample(frac=1) if part.key.min() else part
    ),
}


@pytest.fixture(params=["threads", "synchronous", "cluster"])
def on_each_scheduler(request):
    scheduler = request.getfixturevalue("client") if request.param == "cluster" else request.param
    with pytest.importorskip("dask").config.set(scheduler=scheduler):
        yield


@pytest.mark.parametrize("step", REORDERED.values(), ids=REORDERED)
def test_rows_stay_paired_after_a_shuffle(on_each_scheduler, rows, step):
    whole, lazy = lazy_plant(rows).compute(), step(lazy_plant(rows))
    ours = ELMRegressor(**ELM).fit(lazy[NAMES], lazy.y, sample_weight=lazy.w)
    assert_same(ours, ELMRegressor(**ELM).fit(whole[NAMES], whole.y, sample_weight=whole.w), whole[NAMES])
    assert ours.score(lazy[NAMES], lazy.y, lazy.w) == pytest.approx(ours.score(whole[NAMES], whole.y, whole.w))


def test_an_old_dask_must_be_given_shuffled_rows_that_are_persisted(rows, monkeypatch):
    monkeypatch.setattr("dask.__version__", "2026.7.0")
    whole, lazy = lazy_plant(rows).compute(), REORDERED["set_index"](lazy_plant(rows))
    with pytest.raises(ValueError, match="upgrade it"):
        ELMRegressor(**ELM).fit(lazy[NAMES], lazy.y)
    lazy = lazy.persist()
    local = ELMRegressor(**ELM).fit(whole[NAMES], whole.y)
    assert_same(ELMRegressor(**ELM).fit(lazy[NAMES], lazy.y), local, whole[NAMES])


@pytest.mark.parametrize("step", REORDERED.values(), ids=REORDERED)
def test_parts_that_are_computed_apart_are_paired_or_refused(on_each_scheduler, rows, step, tmp_path):
    (lazy := lazy_plant(rows)).repartition(npartitions=12).to_parquet(tmp_path)
    whole, lazy = lazy.compute(), step(dd.read_parquet(tmp_path))
    local, X = ELMRegressor(**ELM).fit(whole[NAMES].to_numpy(), whole.y), lazy[NAMES]
    counted = [each.values.compute_chunk_sizes() for each in (X, lazy.y)]
    for parts in [(X.values, lazy.y.values), counted, (X.values, lazy.y.compute().to_numpy())]:
        try:
            assert_same(ELMRegressor(**ELM).fit(*parts), local, whole[NAMES].to_numpy())
        except ValueError as error:
            assert "persist" in str(error)


def test_arrays_that_are_made_apart_after_a_broadcast_join_are_refused(on_each_scheduler, rows, tmp_path):
    """Dask reads more files to a partition for y than for X, and the join then orders their rows otherwise."""
    wide = {f"copy {k}": lambda frame: frame.flow for k in range(8)}
    dd.from_pandas(lazy_plant(rows).compute().assign(**wide), 12).to_parquet(tmp_path)
    shifts = dd.from_pandas(pd.DataFrame({"shift": range(7), "crew": 1.0}), 3)
    lazy = dd.read_parquet(tmp_path).merge(shifts, broadcast=True, shuffle_method="tasks")
    X, y = (each.values.compute_chunk_sizes() for each in (lazy[[*NAMES, *wide]], lazy.y))
    with pytest.raises(ValueError, match="persist"):
        ELMRegressor(**ELM).fit(X, y)


def test_columns_of_one_shuffled_array_stay_paired(on_each_scheduler, rows):
    whole, array = lazy_plant(rows).compute(), merged(lazy_plant(rows))[[*NAMES, "y"]].to_dask_array()
    X = whole[NAMES].to_numpy()
    assert_same(ELMRegressor(**ELM).fit(array[:, :4], array[:, 4]), ELMRegressor(**ELM).fit(X, whole.y), X)


def test_the_same_labels_in_another_order_are_refused(rows):
    lazy = lazy_plant(rows)
    backwards, mixed = lazy.map_partitions(lambda part: part[::-1]), REORDERED["unseeded"](lazy)
    for X, y in [(backwards, lazy.y), (backwards, lazy.y.compute()), (mixed, lazy.y), (lazy.compute(), backwards.y)]:
        with pytest.raises(ValueError, match="same index labels"):
            ELMRegressor(**ELM).fit(X[NAMES], y)


def test_collections_that_keep_their_order_stay_lazy(rows, tmp_path):
    lazy_plant(rows).to_parquet(tmp_path)
    frame, array = dd.read_parquet(tmp_path), da.from_array(rows[0][:600], (100, 2))
    X, y = frame[NAMES], frame.y
    for lazy in (array[np.random.default_rng(0).permutation(600)], array @ da.eye(4, chunks=2)):
        assert in_one_order(lazy, y)[0] is lazy
    for lazy in (
        X,
        X.repartition(npartitions=7),
        X.cumsum(),
        X.shift(),
        X - X.mean(),
        (array - array.mean(axis=0)),
        array[::-1],
    ):
        for target in (y, y.compute().to_numpy()):
            assert in_one_order(lazy, target)[0] is lazy


def test_words_and_dates_across_chunks(rows):
    """The dates of the first chunk alone would be unclear."""
    days = pd.date_range("2024-01-01", periods=3000, freq="h").strftime("%d/%m/%Y")
    frame = pd.DataFrame({"day": days, "flow": rows[0][:, 0].astype(str)})
    frame.loc[2800:, "flow"] = np.resize(["off", "Bad Input"], 200)
    lazy = dd.from_pandas(frame, 15)
    ours, local = ELMRegressor(**ELM).fit(lazy, rows[1]), ELMRegressor(**ELM).fit(frame, rows[1])
    np.testing.assert_allclose(ours.predict(lazy).compute(), local.predict(frame), rtol=0, atol=1e-8)


def test_files_that_are_split_by_the_columns_asked_for(rows, tmp_path):
    """Dask reads more files to a partition when it needs fewer columns, which changes what a shuffle puts where."""
    (lazy := lazy_plant(rows)).to_parquet(tmp_path)
    whole, lazy = lazy.compute(), dd.read_parquet(tmp_path).shuffle("shift", shuffle_method="tasks")
    assert_same(
        ELMRegressor(**ELM).fit(lazy[NAMES], lazy.y), ELMRegressor(**ELM).fit(whole[NAMES], whole.y), whole[NAMES]
    )


def test_labels_and_groups_stay_paired_on_a_cluster(on_cluster, rows):
    whole, lazy = lazy_plant(rows).compute(), merged(lazy_plant(rows))
    ours, local = (
        elmfast.ELMClassifier(**ELM).fit(each[NAMES], each.y > 0, groups=each["shift"]) for each in (lazy, whole)
    )
    assert ours.probability_slope_ == pytest.approx(local.probability_slope_)
    assert ours.score(lazy[NAMES], lazy.y > 0) == local.score(whole[NAMES], whole.y > 0)
    with pytest.raises(ValueError, match="persist"):
        ours.fit(lazy[NAMES], whole.y > 0)


def test_rows_that_cannot_be_paired_are_refused(rows):
    lazy, model = merged(lazy_plant(rows)), ELMRegressor(**ELM)
    for X, y in [(lazy[NAMES], lazy.y.compute()), (lazy[NAMES].to_dask_array(), lazy.y.to_dask_array())]:
        with pytest.raises(ValueError, match="persist"):
            model.fit(X, y)
    by_key = lazy_plant(rows).set_index("key", sorted=False)
    model.fit(by_key[NAMES], by_key.y.compute())
    with pytest.warns(UserWarning, match="persist"):
        model.predict(lazy[NAMES])


def test_categories_and_gaps_across_chunks(rows):
    frame, y = pd.DataFrame(rows[0], columns=NAMES), rows[1]
    frame = frame.assign(grade=np.repeat(["c", "a", "b"], 1000), heat=frame.heat.where(frame.index < 2900))
    lazy = dd.from_pandas(frame, 5)
    ours, local = ELMRegressor(**ELM).fit(lazy, y), ELMRegressor(**ELM).fit(frame, y)
    np.testing.assert_allclose(ours.predict(lazy).compute(), local.predict(frame), rtol=0, atol=1e-8)
    assert not ours.in_domain(lazy.assign(grade="d")).compute().any()


def test_unknown_lengths_and_split_columns(rows):
    X, y = rows
    lazy, targets = da.from_array(X, (800, 3)), da.from_array(y, 800)
    kept = X[:, 0] > 0
    ours = ELMRegressor(**ELM).fit(lazy[lazy[:, 0] > 0], targets[lazy[:, 0] > 0])
    assert_same(ours, ELMRegressor(**ELM).fit(X[kept], y[kept]), X)


@pytest.mark.parametrize("kind", [ELMRegressor, KernelELMRegressor])
def test_automatic_choices(rows, kind):
    X, y = rows[0][:400], rows[1][:400]
    ours = kind(random_state=0).fit(da.from_array(X, (150, 4)), da.from_array(y, 150))
    np.testing.assert_allclose(ours.predict(X), kind(random_state=0).fit(X, y).predict(X), atol=1e-3)


def test_predict_is_lazy(rows):
    X, y = rows
    model, seen = ELMRegressor(**ELM).fit(X, y), []
    lazy = model.predict(chunked(X).map_blocks(lambda block: seen.append(len(block)) or block, meta=X[:0]))
    assert isinstance(lazy, da.Array)
    assert lazy.shape == y.shape
    assert not seen
    np.testing.assert_allclose(lazy.compute(), model.predict(X), atol=1e-12)


def test_errors_name_the_row_of_the_whole_table(rows):
    X, y = rows[0].copy(), rows[1]
    model = ELMRegressor(**ELM).fit(X, y)
    before = model.predict(X[:5])
    with pytest.raises(ValueError, match="3000 rows and y has 2999"):
        model.fit(chunked(X), da.from_array(y[1:]))
    with pytest.raises(ValueError, match="0 sample"):
        model.fit(chunked(X)[:0], y[:0])
    X[2345, 2] = np.inf
    with pytest.raises(ValueError, match=r"infinity.*X, column 2, first at row 2345"):
        model.fit(chunked(X), y)
    np.testing.assert_array_equal(model.predict(X[:5]), before)


@pytest.mark.parametrize("name", ["AutoencoderELMRegressor", "FuzzyCRegressor", "CascadedFuzzyCRegressor"])
def test_other_estimators_refuse(rows, name):
    with pytest.raises(TypeError, match="Dask"):
        getattr(elmfast, name)().fit(chunked(rows[0]), rows[1])


def test_progress(rows, capsys):
    X, y = rows
    ours = ELMRegressor(**ELM, verbose=True).fit(chunked(X), y)
    assert "chunks" in capsys.readouterr().err
    assert_same(ours, ELMRegressor(**ELM).fit(X, y), X)
