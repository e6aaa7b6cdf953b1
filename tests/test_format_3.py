"""Files of format 3 open whole. They hold only what docs/model-format.md lists, whatever the classes are called."""

import json
import re
from dataclasses import fields
from pathlib import Path

import numpy as np
import pytest
from saved import format_3
from saved.write import FOLDER, SMALL, fit_small

from elmfast import load, save
from elmfast._records import Record
from elmfast._saving import layout, values

PAGE = (Path(__file__).parents[1] / "docs/model-format.md").read_text(encoding="utf-8")


EXPECTED = json.loads((format_3.FOLDER / "expected.json").read_text())


@pytest.mark.parametrize("name", sorted(EXPECTED.keys() - format_3.SENSORS.keys()))
def test_each_pinned_model_answers_as_it_did(name):
    found = format_3.answers(name, load(format_3.FOLDER / f"{name}.npz"))
    tolerance = 1e-3 if name in ("leaves", "ensemble") else 1e-7
    for method, expected in EXPECTED[name].items():
        if np.asarray(expected).dtype.kind == "f":
            np.testing.assert_allclose(found[method], expected, rtol=tolerance, atol=tolerance, err_msg=method)
        else:
            assert found[method] == expected, method


@pytest.mark.parametrize("name", format_3.SENSORS)
def test_each_pinned_sensor_carries_on_as_it_would_have(name):
    found = format_3.served(name, load(format_3.FOLDER / f"{name}.npz"), slice(-50, None))
    np.testing.assert_allclose(found, EXPECTED[name], rtol=1e-7, atol=1e-7)


def test_the_pinned_files_hold_every_record_that_a_fit_leaves():
    held = set()
    for path in format_3.FOLDER.glob("*.npz"):
        with np.load(path) as archive:
            held.update(re.findall(r'"record":\["(\w+)"', archive["header"].tobytes().decode()))
    assert layout.RECORDS.keys() - held == {"regime", "regime_summary"}  # `summary()` makes these when asked


def header_of(model, path):
    save(model, path)
    with np.load(path) as archive:
        return json.loads(archive["header"].tobytes())


def test_the_manual_lists_every_record_with_its_fields():
    rows = re.findall(r"^\| `(\w+)` \| `([\w ]+)`", PAGE.partition("## Records")[2], re.MULTILINE)
    summary = dict(rows)["fit_summary"].split()
    listed = {kind: summary * (kind in ("regime_summary", "sensor_summary")) + names.split() for kind, names in rows}
    assert listed == {kind: list(layout.attributes_of(kind)) for kind in layout.RECORDS}


@pytest.mark.parametrize("source", [*SMALL, *FOLDER.glob("*_2/*.npz")], ids=lambda source: Path(source).stem)
def test_a_file_names_no_private_class_and_only_listed_attributes(source, tmp_path):
    header = header_of(fit_small(source) if source in SMALL else load(source), tmp_path / "model.npz")
    assert header["format"] == 3
    assert set(re.findall(r'"(\w+_)"', json.dumps(header["fitted"]))) <= set(re.findall(r"\w+_\b", PAGE))
    assert not [kind for kind in layout.KIND_OF if f'"{kind.__name__}"' in json.dumps(header)]


def test_a_class_and_its_fields_may_be_renamed(monkeypatch):
    class Bounds(Record):
        floor: float
        ceiling: float

    monkeypatch.setitem(layout.RECORDS, "clip", (Bounds, "low high"))
    monkeypatch.setitem(layout.KIND_OF, Bounds, "clip")
    monkeypatch.setattr(values, "attributes_of", layout.attributes_of.__wrapped__)
    encoded = values.Encoder().encode(Bounds(1.0, 2.0))
    assert encoded == {"record": ["clip", {"low": 1.0, "high": 2.0}]}
    decoded = values.Decoder(np.empty(0, np.uint8)).decode(encoded)
    assert [getattr(decoded, field.name) for field in fields(Bounds)] == [1.0, 2.0]
