import copy
import errno
import io
import json
import os
import pickle
import subprocess
import sys
import threading
import tracemalloc
import zipfile
from datetime import timedelta
from functools import cache
from pathlib import Path

import joblib
import numpy as np
import pandas as pd
import pytest
from saved.write import SMALL, answers, fit_small, plant_rows, small, target_for
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import KFold
from sklearn.pipeline import make_pipeline

import elmfast
from elmfast import load, save
from elmfast._saving import _describe
from elmfast._saving.values import Decoder, Encoder

fitted = cache(fit_small)
X_NEW, Y_NEW = plant_rows(70, seed=1)
each_estimator = pytest.mark.parametrize("name", SMALL)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.npz"


def reloaded(model, path):
    save(model, path)
    return load(path)


def assert_same_answers(first, second, X=X_NEW):
    expected, found = answers(first, X), answers(second, X)
    assert found.keys() == expected.keys()
    for method, values in expected.items():
        np.testing.assert_array_equal(found[method], values, err_msg=method, strict=True)


def opened(path):
    with np.load(path, allow_pickle=False) as archive:
        return json.loads(archive["header"].tobytes()), archive["data"]


def rewrite(path, header, data, writer=np.savez):
    writer(path, header=np.frombuffer(json.dumps(header).encode(), np.uint8), data=data)


@pytest.mark.parametrize("value", [timedelta(1, 2, 3), np.timedelta64(5, "ns"), np.datetime64("2020-02-03")], ids=repr)
def test_times_keep_their_type(value):
    encoder = Encoder()
    text = json.dumps(encoder.encode(value))
    assert repr(Decoder(encoder.data()).decode(json.loads(text))) == repr(value)


@each_estimator
def test_a_loaded_model_answers_bit_for_bit(name, path):
    model = fitted(name)
    loaded = reloaded(model, path)
    assert type(loaded) is type(model)
    assert vars(loaded).keys() == vars(model).keys()
    assert loaded.get_params() == model.get_params()
    assert_same_answers(model, loaded)
    assert_same_answers(model, loaded, X_NEW[:1])
    with pytest.raises(ValueError, match="feature names"):
        answers(loaded, X_NEW.iloc[:, ::-1])
    first = path.read_bytes()
    save(loaded, path)
    assert path.read_bytes() == first


@each_estimator
def test_pickle_and_joblib(name, path):
    model = fitted(name)
    unused = len(pickle.dumps(model))
    assert_same_answers(model, pickle.loads(pickle.dumps(model)))
    assert len(pickle.dumps(model)) <= unused + 64  # what predicting caches is not kept
    joblib.dump(model, path)
    assert_same_answers(model, joblib.load(path, mmap_mode="r"))


def test_pickles_whose_buffers_arrive_unaligned():
    model, buffers = fitted("KernelELMRegressor"), []
    pickled = pickle.dumps(model, protocol=5, buffer_callback=buffers.append)
    shifted = [memoryview(b"\0" + buffer.raw().tobytes())[1:] for buffer in buffers]
    assert_same_answers(model, pickle.loads(pickled, buffers=shifted))


@pytest.mark.parametrize("name", ["ELMRegressor", "VariableWeightedELMRegressor", "ELMClassifier"])
@pytest.mark.parametrize("parameters", [{}, {"alpha": 0, "input_scale": 1.0}, {"dtype": np.float32}], ids=str)
@pytest.mark.parametrize("first_rows", [1, 600])
def test_a_stream_goes_on_after_loading(name, parameters, first_rows, path):
    model, (X, y) = small(name, **parameters), plant_rows(first_rows + 160, seed=2)
    X, y = X.to_numpy(), target_for(model, y)
    classes = {"classes": np.unique(y)} if name == "ELMClassifier" else {}
    twin = model.partial_fit(X[:first_rows], y[:first_rows], **classes)
    for start, stop in [(0, 1), (1, 3), (3, 150), (150, 151)]:
        twin = reloaded(twin, path)
        for each in (model, twin):
            each.partial_fit(X[first_rows:][start:stop], y[first_rows:][start:stop])
        np.testing.assert_array_equal(twin.model_(X.copy(order="C")), model.model_(X.copy(order="C")))


@pytest.mark.parametrize("name", [name for name in SMALL if name.endswith("Regressor")])
@pytest.mark.parametrize("n_rows", [1, 40])
def test_several_targets_and_a_stuck_sensor(name, n_rows, path):
    X, y = plant_rows(n_rows, seed=3)
    model = small(name).fit(X.assign(feed=0.1), np.column_stack([y, np.ones(n_rows)]))
    assert_same_answers(model, reloaded(model, path))


@pytest.mark.parametrize(
    "classes",
    [[False, True], [-1, 7], np.array([1, 2], np.uint8), [0.0, 2.0], ["é", "上"], np.array(["a", "b"], object)],
    ids=str,
)
def test_labels_keep_their_type(classes, path):
    labels = np.asarray(classes)[(Y_NEW > 90).astype(int)]
    model = small("ELMClassifier", class_weight={classes[0]: 2.0, classes[1]: np.float64(1)}).fit(X_NEW, labels)
    loaded = reloaded(model, path)
    assert loaded.class_weight == model.class_weight
    assert_same_answers(model, loaded)


def test_parameters_that_are_sequences_or_types(path):
    folds = list(KFold(3).split(X_NEW))
    weights = pd.Series([1.0, 2.0, 0.0])
    model = small("ELMRegressor", variable_weights=weights, cv=folds, dtype=np.dtype("float32"), alpha=np.float32(0.5))
    loaded = reloaded(model.fit(X_NEW, Y_NEW), path)
    assert_same_answers(model, clone(loaded).fit(X_NEW, Y_NEW))


@pytest.mark.parametrize("make", [np.random.RandomState, np.random.default_rng])
def test_a_generator_becomes_a_seed_and_is_left_alone(make, path):
    model = small("ELMRegressor", random_state=make(0)).fit(X_NEW, Y_NEW)
    untouched = copy.deepcopy(model.random_state)
    loaded = reloaded(model, path)
    assert isinstance(loaded.random_state, int)
    assert model.random_state.random() == untouched.random()
    assert_same_answers(model, loaded)


def test_a_splitter_must_be_given_again_before_a_new_fit(path):
    model = small("ELMRegressor", cv=KFold(3)).fit(X_NEW, Y_NEW)
    loaded = reloaded(reloaded(model, path), path)
    assert_same_answers(model.partial_fit(X_NEW, Y_NEW), loaded.partial_fit(X_NEW, Y_NEW))
    with pytest.raises(ValueError, match=r"KFold.*set_params\(cv="):
        clone(loaded).fit(X_NEW, Y_NEW)
    assert_same_answers(model.fit(X_NEW, Y_NEW), loaded.set_params(cv=KFold(3)).fit(X_NEW, Y_NEW))


def test_set_output_is_kept(path):
    model = copy.deepcopy(fitted("StackedAutoencoder")).set_output(transform="pandas")
    pd.testing.assert_frame_equal(reloaded(model, path).transform(X_NEW), model.transform(X_NEW))


@pytest.mark.parametrize("name", ["ELMRegressor", "KernelELMRegressor"])
def test_a_file_does_not_grow_with_the_training_rows(name, path):
    model = small(
        name, alpha=0.1, **({"input_scale": 1.0} if name == "ELMRegressor" else {"gamma": 1, "n_centers": 30})
    )
    sizes = []
    for n_rows in (2000, 20_000):
        save(model.fit(*plant_rows(n_rows, seed=0)), path)
        sizes.append(path.stat().st_size)
    assert sizes[1] < sizes[0] + 100 < 50_000


def test_save_refuses_what_it_cannot_write_and_keeps_the_old_file(path):
    class Custom(elmfast.ELMRegressor):
        pass

    model = fitted("ELMRegressor")
    save(model, path)
    before = path.read_bytes()
    annotated = copy.copy(model)
    annotated.note_ = object()
    for wrong, error, message in [
        (small("ELMRegressor"), NotFittedError, "not fitted"),
        (make_pipeline(model), TypeError, "Pipeline"),
        (Custom(), TypeError, "Custom"),
        (annotated, TypeError, "note_"),
        (copy.copy(model).set_params(alpha=-1), ValueError, "alpha"),
    ]:
        with pytest.raises(error, match=message):
            save(wrong, path)
    assert path.read_bytes() == before
    with pytest.raises(FileNotFoundError, match=r"absent[/\\]+model\.npz"):
        save(model, path.parent / "absent" / "model.npz")


@pytest.mark.parametrize("failure", [OSError(28, "No space left on device"), KeyboardInterrupt()], ids=type)
def test_an_interrupted_save_leaves_only_the_old_file(failure, path, monkeypatch):
    def fail(_):
        raise failure

    save(fitted("ELMRegressor"), path)
    monkeypatch.setattr(os, "fsync", fail)
    with pytest.raises(type(failure)):
        save(fitted("KernelELMRegressor"), path)
    assert list(path.parent.iterdir()) == [path]
    assert type(load(path)) is elmfast.ELMRegressor


def is_replaced(path):
    """Saves over the file. Either that works, or the error names the cause and the old file is whole."""
    before, new = path.read_bytes(), fitted("KernelELMRegressor")
    try:
        save(new, path)
    except PermissionError as error:
        assert "open in a program or is write-protected" in str(error)
        assert (error.filename, path.read_bytes()) == (str(path), before)
    else:
        assert_same_answers(new, load(path))
    assert list(path.parent.iterdir()) == [path]
    return path.read_bytes() != before


def test_saving_over_a_file_that_stays_open_loses_nothing(path):
    save(fitted("ELMRegressor"), path)
    before = path.read_bytes()
    with path.open("rb") as reader:
        assert is_replaced(path) == (os.name == "posix")
        assert reader.read() == before


def test_saving_over_a_read_only_file_loses_nothing(path):
    save(fitted("ELMRegressor"), path)
    path.chmod(0o444)
    assert is_replaced(path) or os.name == "nt"  # Windows may refuse, and Wine does not.


def test_saving_outlasts_a_brief_reader(path, monkeypatch):
    def replace_while_it_is_read(draft, target, replace=os.replace):
        threading.Timer(0.1, reader.close).start()
        replace(draft, target)

    save(fitted("ELMRegressor"), path)
    monkeypatch.setattr(os, "replace", replace_while_it_is_read)
    with path.open("rb") as reader:
        assert_same_answers(fitted("KernelELMRegressor"), reloaded(fitted("KernelELMRegressor"), path))
    assert list(path.parent.iterdir()) == [path]


@pytest.mark.parametrize("kind", [str, Path])
def test_a_path_outside_ascii(kind, tmp_path):
    (folder := tmp_path / "Öl Прогноз 蒸留塔").mkdir()
    path = folder / "模型 é 🏭.npz"
    for name in ("KernelELMRegressor", "ELMRegressor"):
        assert_same_answers(fitted(name), reloaded(fitted(name), kind(path)))
    assert list(folder.iterdir()) == [path]
    with pytest.raises(FileNotFoundError, match="没有"):
        load(kind(folder / "没有.npz"))


@pytest.mark.skipif(os.name != "posix", reason="needs symbolic links and modes")
def test_saving_keeps_a_link_and_the_mode(path):
    path.touch(0o600)
    link = path.with_name("current")
    link.symlink_to(path)
    save(fitted("ELMRegressor"), str(link))
    assert link.is_symlink()
    assert path.stat().st_mode & 0o777 == 0o600
    assert_same_answers(fitted("ELMRegressor"), load(path))


@pytest.mark.skipif(os.name != "posix", reason="needs modes")
def test_the_draft_of_a_private_file_is_private_and_a_new_file_follows_the_umask(path, monkeypatch):
    modes = []
    monkeypatch.setattr(os, "fsync", lambda descriptor: modes.append(os.fstat(descriptor).st_mode & 0o777))
    before = os.umask(0o002)
    try:
        save(fitted("ELMRegressor"), path)
        assert path.stat().st_mode & 0o777 == 0o664
        path.chmod(0o640)
        save(fitted("ELMRegressor"), path)
    finally:
        os.umask(before)
    assert (modes[1], path.stat().st_mode & 0o777) == (0o600, 0o640)


@pytest.mark.skipif(os.name != "posix" or os.geteuid() != 0, reason="only root can give a file away")
def test_saving_keeps_the_owner_and_moves_the_time(path):
    path.touch()
    os.chown(path, 1234, 5678)
    os.utime(path, (0, 0))
    save(fitted("ELMRegressor"), path)
    assert (path.stat().st_uid, path.stat().st_gid) == (1234, 5678)
    assert path.stat().st_mtime > 0


def test_a_drive_without_modes(path, monkeypatch):
    def refuse(*_, **__):
        raise OSError(errno.EOPNOTSUPP, "Operation not supported")

    monkeypatch.setattr(os, "chmod", refuse)
    for name in ("KernelELMRegressor", "ELMRegressor"):
        assert_same_answers(fitted(name), reloaded(fitted(name), path))


def test_files_of_other_kinds(path):
    with pytest.raises(FileNotFoundError):
        load(path)
    arrays, objects = io.BytesIO(), io.BytesIO()
    np.savez(arrays, weights=np.ones(3))
    np.savez(objects, header=np.array([{}]), data=np.array([{}]))
    for content in (b"", b"a,b\n1,2\n", pickle.dumps(fitted("ELMRegressor")), arrays.getvalue(), objects.getvalue()):
        path.write_bytes(content)
        with pytest.raises(ValueError, match=r"Cannot load .*model\.npz.* not an "):
            load(path)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"format": 3', '"format": 4', "version 4.*newer elmfast"),
        ('"ELMRegressor"', '"save"', "'save'"),
        ('"scale"', '"Scale"', "'Scale'"),
        ('"scale"', '"Popen"', "'Popen'"),
        ('"<f8"', '"|O"', "not allowed"),
        ('"<f8"', '"<i8"', "wrong type"),
        ("[3, 12]", "[12, 3]", "shape"),
        ("[3, 12]", "[3000000000, 12000000000]", "more bytes"),
        ("[3, 12]", "[-3, -12]", "not the shape"),
        ('"n_features_in": 3', '"n_features_in": 4', "has 4 inputs"),
        ('"sigmoid", "dtype"', '"decay", "dtype"', "Dense.activation"),
        ('"fitted": {"fitted_"', '"fitted": {"__class__": 1, "fitted_"', "fitted attribute"),
        ('"fitted": {"fitted_"', '"fitted": {"predict": 1, "fitted_"', "fitted attribute"),
        ('"fitted_"', '"other_"', "no fitted model"),
        ('"ELMRegressor"', '"ELMClassifier"', "damaged"),
        ('"n_threads": null', '"n_threads": -1', "n_threads"),
        ('"output": null', '"output": ' + "[" * 100_000, "damaged"),
    ],
    ids=lambda text: text[:24],
)
def test_an_altered_header(old, new, message, path):
    save(fitted("ELMRegressor"), path)
    header, data = opened(path)
    assert old in json.dumps(header)
    np.savez(path, header=np.frombuffer(json.dumps(header).replace(old, new).encode(), np.uint8), data=data)
    with pytest.raises(ValueError, match=message):
        load(path)


def test_altered_data(path):
    save(fitted("KernelELMRegressor"), path)
    header, data = opened(path)
    rewrite(path, header, data)
    assert_same_answers(fitted("KernelELMRegressor"), load(path))
    missing = np.full(len(data) // 8, np.nan).view(np.uint8)
    for changed, message in [(data[:-64], "more bytes"), (data.view("f8"), "not an array of bytes"), (missing, "NaN")]:
        rewrite(path, header, changed)
        with pytest.raises(ValueError, match=message):
            load(path)


def test_oversized_files_are_refused_before_they_are_read(path):
    save(fitted("KernelELMRegressor"), path)
    header, data = opened(path)
    compressed, claiming, long_header, crowded = (path.with_name(f"{name}.npz") for name in "abcd")
    np.savez(crowded, **{f"{number:>10000}": data[:0] for number in range(200)})
    rewrite(compressed, header, np.zeros(1 << 24, np.uint8), np.savez_compressed)
    rewrite(long_header, header | {"padding": " " * (1 << 24)}, data)
    with zipfile.ZipFile(path) as source, zipfile.ZipFile(claiming, "w") as target:
        for name in source.namelist():
            target.writestr(name, source.read(name))
        target.getinfo("data.npy").file_size = 1 << 40
    for file, message in [
        (compressed, "compressed"),
        (claiming, "more bytes"),
        (long_header, "header is larger"),
        (crowded, "too many members"),
    ]:
        tracemalloc.start()
        with pytest.raises(ValueError, match=message):
            load(file)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert peak < 1 << 20


def test_shared_stages_cannot_stand_for_endless_work(path):
    stage = {"record": ["chain", {}]}
    for number in range(60):
        stage = {"record": ["chain", {"stages": {"tuple": [stage, {"same": number}]}}]}
    data = np.empty(0, np.uint8)
    header = {"format": 3, "estimator": "ELMRegressor", "output": None, "parameters": {}}
    rewrite(path, header | {"fitted": {"fitted_": stage}}, data)
    with pytest.raises(ValueError, match="too often"):
        load(path)


def test_damaged_bytes_are_refused_or_harmless(path):
    model, rng = fitted("FuzzyCRegressor"), np.random.default_rng(0)
    save(model, path)
    whole = path.read_bytes()
    for length in rng.integers(len(whole), size=50):
        path.write_bytes(whole[:length])
        with pytest.raises(ValueError, match="Cannot load"):
            load(path)
    refused = 0
    for position in [*range(200), *rng.integers(len(whole), size=200), *range(-150, 0)]:
        damaged = bytearray(whole)
        damaged[position] ^= 1 << rng.integers(8)
        path.write_bytes(damaged)
        try:
            loaded = load(path)
        except ValueError:
            refused += 1
        else:
            assert pickle.dumps(_describe(loaded)) == pickle.dumps(_describe(model))
    assert refused > 400


@pytest.mark.skipif(sys.platform != "linux" or "ASAN_OPTIONS" in os.environ, reason="limits its address space")
def test_mutated_files_are_refused_or_give_working_models():
    fuzzer = Path(__file__).with_name("fuzz_loader.py")
    done = subprocess.run([sys.executable, fuzzer, "300"], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr[-2000:]
    assert min(json.loads(done.stdout).values()) > 30  # both refused and usable ones
