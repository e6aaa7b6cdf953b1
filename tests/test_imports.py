"""Imports point one way."""

import ast
from graphlib import TopologicalSorter
from pathlib import Path

import pytest

PACKAGE = Path(__file__).parents[1] / "src" / "elmfast"
# A part may import its own line and the lines above it.
LAYERS = [
    {"_types", "_numbers", "_extras", "_records", "_memory", "_progress", "_ext", "_threads"},
    {"_axes", "_invariants"},
    {"_data"},
    {"_stages"},
    {"_solvers", "_choices"},
    {"_robust"},
    {"_diagnosis"},
    {"_uncertainty"},
    {"_tuning"},
    {"_report"},
    {"_sensor", "_stream", "_fuzzy", "_autoencoder"},
    {"_fitted"},
    {"_families", "_targets", "_partners"},
    {"_fit", "_partial_fit"},
    {"_functions", "_pinv", "_config", "datasets"},
    {"_estimators"},
    {"_saving", "_onnx", "plot"},
    {"reference"},
    {"__init__", "__main__"},
]
RANK = {part: rank for rank, parts in enumerate(LAYERS) for part in parts}


def imports_of(path):
    """Dotted names, also those imported inside functions; `from a import b` gives a.b."""
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert node.level == 0, f"{path} has a relative import"
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


IMPORTS = {
    ".".join(path.relative_to(PACKAGE).with_suffix("").parts): set(imports_of(path)) for path in PACKAGE.rglob("*.py")
}


def part_of(module):
    return module.split(".")[0]


def own_imports(module):
    return {name.removeprefix("elmfast.") for name in IMPORTS[module] if name.startswith("elmfast.")}


def modules_in(*parts):
    return [module for module in IMPORTS if part_of(module) in parts]


def test_every_part_has_a_layer():
    assert set(map(part_of, IMPORTS)) == set(RANK)


def test_no_part_imports_a_later_layer():
    backwards = [
        (module, name)
        for module in IMPORTS
        for name in own_imports(module)
        if RANK.get(part_of(name), RANK["__init__"]) > RANK[part_of(module)]
    ]
    assert not backwards


def test_there_is_no_cycle():
    def home(name):
        return name if name in IMPORTS else name.rpartition(".")[0]

    graph = {module: set(map(home, own_imports(module))) for module in IMPORTS}
    assert set(TopologicalSorter(graph).static_order()) >= set(IMPORTS)


def test_the_numerical_layers_import_no_scikit_learn():
    numerical = modules_in(*(part for part in RANK if RANK[part] < RANK["_estimators"]))
    assert not [module for module in numerical if "sklearn" in map(part_of, IMPORTS[module])]


@pytest.mark.parametrize("module", modules_in("reference"))
def test_the_reference_shares_no_code_with_the_fast_path(module):
    assert set(map(part_of, own_imports(module))) <= {"reference"}
    assert "sklearn" not in map(part_of, IMPORTS[module])
    assert "elmfast" not in IMPORTS[module]
