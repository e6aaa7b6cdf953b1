"""The fast solve of a tuned kernel model: a wide fit on a few centres, and local fits on the leaves of a tree."""

import pickle
from dataclasses import replace
from functools import cache, partial

import numpy as np
import pytest
from numpy.testing import assert_allclose

import elmfast
from elmfast import KernelELMRegressor, reference
from elmfast._data.blocks import Block
from elmfast._data.rows import Rows
from elmfast._ext.layers import LeafSolver
from elmfast._solvers import plan, wide
from elmfast._solvers.base import out_of_fold
from elmfast._solvers.tree import column_stretch, grow_tree
from elmfast._stages.core import Radial, Scale
from elmfast._stages.inputs import InputMap
from elmfast._stages.kernel import Kernel, Term
from elmfast._stages.leaves import Leaves
from elmfast._threads import use_threads

NOISE = 0.1
SMOOTH = Term("gaussian", np.array([0.1, 3.0]), np.array([0.8, 0.2]))
ROUGH = Term("laplacian", np.ones(1), np.full(1, 0.1), np.array([1.0, 0.0, 0.5]))


@pytest.fixture(autouse=True)
def _small_leaves(monkeypatch):
    for name, value in {"DOUBLE_ROWS": 100, "DIRECT_ROWS": 300, "WIDE_CENTERS": 48, "LEAF_MEMBERS": 200}.items():
        monkeypatch.setattr(plan, name, value)
    monkeypatch.setattr(plan, "_CARRIED_ROWS", 0)
    with use_threads(None):
        yield


def make_rows(n, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.uniform(-2, 2, (n, 3)) * [1, 1, 0.2]
    return X, np.sin(3 * X[:, :1]) * np.cos(3 * X[:, 1:2]) + X[:, 2:] + rng.normal(0, NOISE, (n, 1))


def ones(X):
    return np.ones(len(X))


def solver_of(X, Y, n_centers="fast", alpha=0.02, term=SMOOTH):
    inputs = InputMap(Scale(np.zeros(X.shape[1]), np.ones(X.shape[1])), linear_weight=0.1)
    problem = plan.KernelProblem(inputs, partial(Radial, kernel=Kernel((term,))), alpha, True, n_centers, 0, True)
    return plan.kernel_solver(Rows.of(Block.even(X, Y)), problem)


def rms(values):
    return np.sqrt(np.mean(np.square(values)))


def random_leaves(n_leaves, n_targets=1, dtype="float64"):
    rng = np.random.default_rng(n_leaves)
    X = np.column_stack([rng.normal(size=(300, 2)), rng.integers(0, 4, 300)])
    kernel = Kernel((SMOOTH, ROUGH), np.array([False, False, True]))
    tree = grow_tree(X, np.ones(3), kernel.categories, n_leaves, 170)
    return Leaves(
        tree.splits, Radial(X, kernel, dtype=dtype), tree.members, rng.normal(size=(n_leaves, 170, n_targets))
    )


def plain_leaves(stage, X):
    shares = {0: np.ones(len(X))}
    for node, split in enumerate(stage.splits):
        second = np.clip(X @ split[:-1] + split[-1], 0, 1)
        shares[2 * node + 1], shares[2 * node + 2] = shares[node] * (1 - second), shares[node] * second
    K = stage.nodes.kernel.gram(X, stage.nodes.centers)
    leaves = enumerate(zip(stage.members, stage.coefficients, strict=True), len(stage.splits))
    return sum(shares[node][:, None] * (K[:, members] @ each) for node, (members, each) in leaves)


@pytest.mark.parametrize(("n_leaves", "n_targets", "dtype"), [(2, 1, "float64"), (7, 6, "float64"), (12, 2, "float32")])
def test_leaves_equal_their_formula(isa, n_leaves, n_targets, dtype):
    stage = random_leaves(n_leaves, n_targets, dtype)
    X = np.vstack([stage.nodes.centers * [1.3, 0.9, 1]] * 3 + [[[1e300, -1e300, 9]]])
    assert_allclose(stage(X)[:-1], plain_leaves(stage, X[:-1]), atol=1e-3 if dtype == "float32" else 1e-10)
    assert_allclose(stage(X[5:6]), stage(X)[5:6], atol=1e-4 if dtype == "float32" else 1e-12)
    assert (stage(X[:0]).shape, np.abs(stage(X[-1:])).max() < 1e-30) == ((0, n_targets), True)


def test_leaves_have_no_seams():
    stage = random_leaves(12)
    line = np.linspace([-2, -1, 1], [2, 1.5, 1], 20_001)
    coarse, fine = (np.abs(np.diff(stage(line[::step]), axis=0)).max() for step in (4, 1))
    assert fine < 0.3 * coarse


def test_leaves_check_themselves():
    stage = random_leaves(3)
    assert stage.output_width(3) == 1
    for fault in ({"members": stage.members + 1}, {"members": stage.members - 1}, {"splits": stage.splits[:1]}):
        with pytest.raises(ValueError, match="members"):
            replace(stage, **fault).output_width(3)


@pytest.mark.parametrize("rows", ["spread", "identical", "two points"])
def test_each_row_is_one_leafs_own(rows):
    X = make_rows(1001)[0]
    X = {"spread": X, "identical": 0 * X, "two points": np.sign(X[:, :1]) + 0 * X}[rows]
    splits, members, n_halo = grow_tree(X, np.ones(3), None, 11, 200)
    own = [leaf[count:] for leaf, count in zip(members, n_halo, strict=True)]
    assert sorted(np.concatenate(own)) == list(range(1001))
    assert (np.ptp(n_halo) <= 1, np.isfinite(splits).all()) == (True, True)
    assert all(len(set(leaf)) == 200 for leaf in members)
    blended = np.abs(X @ splits[:, :-1].T + splits[:, -1] - 0.5) < 0.5
    assert blended.mean() < 0.1


def test_a_halo_holds_the_nearest_rows_with_the_farthest_first():
    X = np.random.default_rng(0).normal(size=(700, 1))
    _, members, n_halo = grow_tree(X, np.ones(1), None, 2, 450)
    for leaf, count in zip(members, n_halo, strict=True):
        distances = np.abs(X - X[leaf[count:]].T).min(axis=1)
        assert list(leaf[:count]) == list(np.argsort(distances)[len(leaf) - count : len(leaf)][::-1])


@pytest.mark.parametrize("n_targets", [1, 6])
@pytest.mark.parametrize(
    ("dtype", "term"), [("float32", ROUGH), ("float64", ROUGH), ("float64", Term("wavelet", np.ones(1), np.ones(1)))]
)
def test_each_leaf_is_solved_and_held_out_exactly(isa, dtype, term, n_targets):
    rng, centers = np.random.default_rng(0), random_leaves(3).nodes.centers + np.array([50, 0, 0])
    nodes = Radial(centers, Kernel((SMOOTH, term), np.array([False, False, True])), dtype=dtype)
    _, members, n_halo = grow_tree(centers, np.ones(3), nodes.kernel.categories, 2, 230)
    targets = rng.normal(size=(300, n_targets + 3))
    noise = np.where(rng.random(300) < 0.4, np.inf, rng.uniform(0.05, 1, 300))
    targets[np.isinf(noise), :n_targets] = 1e30
    coefficients, held_out = np.ones((2, 230, n_targets)), np.ones((300, n_targets + 2))
    solver, K = LeafSolver(nodes, members, n_halo, n_targets + 3, 1 << 30), nodes.kernel.gram(centers)
    solver.solve([0, 1], targets.astype(dtype), noise, coefficients, held_out)
    solver.solve([0, 1], targets[:, :n_targets], noise, rough := np.ones_like(coefficients))

    def solved(rows, values):
        return np.linalg.solve(K[np.ix_(rows, rows)] + np.diag(noise[rows]), values)

    close = partial(assert_allclose, atol=2e-3 if dtype == "float32" else 1e-9)
    for leaf, rows in enumerate(members):
        kept = np.flatnonzero(np.isfinite(noise[rows]))
        for found, places in ((coefficients, kept), (rough, kept[-115:])):
            close(found[leaf, places], solved(rows[places], targets[rows[places], :n_targets]))
            assert not np.delete(found[leaf], places, axis=0).any()
        for row in rows[n_halo[leaf] :: 7]:
            others = np.setdiff1d(rows[kept], row)
            shares = solved(others, K[others, row])
            own, sketch = np.split(shares @ targets[others], [n_targets])
            variance = K[row, row] - shares @ K[others, row]
            close(held_out[row], [*own, np.mean(sketch * targets[row, n_targets:]), variance])


def test_a_leaf_of_equal_rows_without_noise_is_still_solved():
    nodes, coefficients = Radial(np.zeros((60, 3)), Kernel((SMOOTH,)), dtype="float32"), np.zeros((1, 60, 1))
    solver = LeafSolver(nodes, np.arange(60)[None], [0], 1, 0)
    solver.solve([0], np.ones((60, 1)), np.full(60, 1e-30), coefficients, np.zeros((60, 3)))
    assert coefficients.sum() == pytest.approx(1, abs=1e-3)
    with pytest.raises(ValueError, match="index"):
        solver.solve([1], np.ones((60, 1)), np.ones(60), coefficients)
    with pytest.raises(ValueError, match="members"):
        LeafSolver(nodes, np.arange(61)[None], [0], 1, 0)


def test_splits_follow_the_columns_along_which_the_kernel_falls():
    rng = np.random.default_rng(0)
    X = np.column_stack([rng.normal(size=(400, 3)) * [1, 1e6, 1], rng.integers(0, 5, (400, 2)), np.full(400, 0.1)])
    term = Term("laplacian", np.ones(1), np.ones(1), np.array([3, 1e-9, 0, 2, 1e-3, 1]))
    kernel = Kernel((term,), np.isin(np.arange(6), [3, 4]))
    spreads = column_stretch(X, kernel.gram(X), kernel) * [1, 1e6, 1, 1, 1, 1]
    assert min(spreads[[0, 3]]) > 10 * max(spreads[[1, 4]])
    assert not spreads[[2, 5]].any()


@pytest.mark.parametrize("alpha", [0.02, 1e-4], ids=["float32", "float64"])
def test_it_is_as_accurate_as_the_exact_solve(alpha):
    (X, Y), (Z, T) = make_rows(1500), make_rows(1500, 1)
    fast, exact = (solver_of(X, Y, how, alpha).solve(ones(X), leave_one_out=True) for how in ("fast", None))
    assert (fast.method, fast.n_centers) == ("nystrom, leaves", 1500)
    assert rms(fast.model(Z) - T) < 1.02 * rms(exact.model(Z) - T)
    assert rms(fast.left_out.residuals) == pytest.approx(rms(fast.model(Z) - T), rel=0.08)


def test_leave_one_out_is_close_to_refitting():
    X, Y = make_rows(600)
    solver, weights = solver_of(X, Y), np.ones(600)
    held_out, errors = solver.solve(weights, leave_one_out=True).left_out, []
    for row in range(12):
        without = solver.solve(weights * (np.arange(600) != row), leave_one_out=True)
        errors.append(without.left_out.residuals[row] - held_out.residuals[row])
        assert without.left_out.deviation[row] == pytest.approx(held_out.deviation[row], rel=0.05)
    assert rms(errors) < 0.15 * rms(held_out.residuals)


def test_a_row_without_weight_has_no_effect():
    X, Y = make_rows(900)
    weights = 1.0 * (np.arange(900) % 9 > 0) * (X[:, 0] < 1)
    clean, dirty = (solver_of(X, each).solve(weights) for each in (Y, np.where(weights[:, None], Y, 9999)))
    assert_allclose(dirty.model(X), clean.model(X), atol=1e-4)


def test_a_few_changed_weights_keep_the_wide_fit():
    X, Y = make_rows(8000)
    Y[:3] += [[0.8], [-0.8], [500]]
    solver, rows = solver_of(X, Y), np.arange(8000)
    wild = solver.solve(ones(X))
    start = solver.solve(1.0 * (rows != 2), wild)
    before = start.model(X)
    warm, cold = (solver.solve(1.0 * (rows > 2), each, leave_one_out=True) for each in (start, None))
    assert wild.parts[0] is not start.parts[0] is warm.parts[0]
    assert np.abs(warm.model(X) - cold.model(X)).max() < 0.05 * NOISE < np.abs(before - cold.model(X)).max()
    assert_allclose(warm.left_out.residuals, cold.left_out.residuals, atol=0.1 * NOISE)
    assert_allclose(solver.solve(start.weights, start).model(X), before, rtol=0, atol=0)


def test_rough_solves_serve_for_folds():
    X, Y = make_rows(3000)
    solver, rows = solver_of(X, Y), np.arange(3000)
    full = solver.solve(ones(X), leave_one_out=True)
    folds = [(rows[rows % 5 != fold], rows[fold::5]) for fold in range(5)]
    assert 1 < rms(out_of_fold(solver, ones(X), folds, full)) / rms(full.left_out.residuals) < 1.25


def test_leaves_are_left_out_where_they_are_of_no_use():
    X, Y = make_rows(1500)
    wide = Term("gaussian", np.full(1, 0.02), np.ones(1))
    noise = np.random.default_rng(1).normal(size=(1500, 1))
    for solution in (solver_of(X, Y, term=wide).solve(ones(X)), solver_of(X, noise).solve(ones(X))):
        assert (solution.method, solution.n_centers <= 48) == ("nystrom", True)


def test_leaves_do_not_undo_a_raised_ridge():
    X, Y = make_rows(1500)
    fast, exact = (solver_of(X, Y, how, alpha=10).solve(ones(X)) for how in ("fast", None))
    assert rms(fast.residuals) == pytest.approx(rms(exact.residuals), rel=0.1)


def test_detail_in_one_corner_is_not_missed():
    X, _ = make_rows(8000)
    rng = np.random.default_rng(2)
    Y = np.sin(6 * X[:, :1]) * (X[:, :2] > 1.3).all(axis=1)[:, None] + rng.normal(0, NOISE, (8000, 1))
    solver = solver_of(X, Y)
    assert rms(solver.solve(ones(X)).residuals) < 0.8 * rms(solver.wide.solve(ones(X)).residuals)


def test_rows_beyond_the_leaves_capacity_reach_the_wide_fit(monkeypatch):
    X, Y = make_rows(1500)
    monkeypatch.setattr(plan, "LOCAL_CELLS", 7 * 900)
    solution = solver_of(X, Y).solve(ones(X), leave_one_out=True)
    assert solution.n_centers == 900
    assert NOISE < rms(solution.left_out.residuals) < 2 * NOISE


@pytest.mark.parametrize("alpha", [0.02, 1e-5], ids=["float32", "float64"])
@pytest.mark.parametrize("n_targets", [1, 5])
def test_one_step_from_a_sample_is_as_good_as_all_the_sums(monkeypatch, alpha, n_targets):
    rng = np.random.default_rng(0)
    X = rng.standard_t(2, (30_000, 3)) / 3  # the far rows are few, and each has much leverage
    X = X[np.argsort(X[:, 0])]
    Y = np.sin(X @ rng.normal(size=(3, n_targets))) + rng.normal(0, NOISE, (len(X), n_targets))
    weights = rng.exponential(size=len(X)) * (rng.random(len(X)) < 0.9)
    solver, solutions = solver_of(X, Y, alpha=alpha).wide, []
    for cost in (np.inf, 0):
        monkeypatch.setattr(wide, "entry_cost", lambda *_, cost=cost: cost)
        solutions.append(solver.solve(weights, leave_one_out=True))
    summed, stepped = solutions
    assert stepped.equations.statistics.count < summed.equations.statistics.count / 10
    sampled = solver.solution(weights, solver.solve_by_leverage(weights, 32 * solver.n_columns), "", None)
    least, after, before = (weights @ np.square(each.residuals) for each in (summed, stepped, sampled))
    assert (after < 1.02 * least).all()
    assert (after - least).sum() < (before - least).sum() / 5
    assert rms(stepped.left_out.residuals) == pytest.approx(rms(summed.left_out.residuals), rel=0.01)


@pytest.mark.parametrize("n", [250, 900], ids=["direct", "leaves"])
@pytest.mark.parametrize("scale", [1e-40, 1e6, 1e40])
def test_targets_of_any_scale(n, scale):
    X, Y = make_rows(n)
    plain, scaled = (solver_of(X, each).solve(ones(X)).model(X) for each in (Y, (Y + 1000) * scale))
    assert_allclose(scaled / scale - 1000, plain, atol=0.02 * NOISE)


def test_float32_is_far_below_the_noise():
    X, Y = make_rows(300)
    fast = solver_of(X, Y).solve(ones(X), leave_one_out=True)
    K = reference.gaussian_gram(X, gamma=SMOOTH.gammas, weights=SMOOTH.weights) + 0.1 * X @ X.T + 1e5
    inverse = np.linalg.inv(K + 0.02 * np.eye(300))
    assert_allclose(fast.residuals, 0.02 * inverse @ Y, atol=0.005 * NOISE)
    assert_allclose(fast.left_out.residuals, inverse @ Y / inverse.diagonal()[:, None], atol=0.01 * NOISE)


@cache
def default_fit():
    X, Y = make_rows(900)
    return X, Y[:, 0], KernelELMRegressor().fit(X, Y[:, 0])


def test_fitted_values_rebuild_it_on_any_number_of_threads():
    X, y, model = default_fit()
    names = ["alpha", "gamma", "scale_weights", "variable_weights", "linear_weight", "input_transform", "rough_term"]
    names += ["partners", "bounds"]
    fitted, Z = {name: getattr(model, name + "_") for name in names}, make_rows(300, 1)[0]
    assert model.solver_ == "nystrom, leaves"
    for threads in (1, 2):
        rebuilt = KernelELMRegressor(n_centers="fast", n_threads=threads, **fitted).fit(X, y)
        assert_allclose(rebuilt.predict(Z), model.predict(Z), atol=0.005 * NOISE)
    assert rms(KernelELMRegressor(**fitted).fit(X, y).predict(Z) - model.predict(Z)) < 0.5 * NOISE


def test_it_survives_saving_and_onnx(tmp_path):
    X, _, model = default_fit()
    elmfast.save(model, tmp_path / "model.npz")
    for copy in (elmfast.load(tmp_path / "model.npz"), pickle.loads(pickle.dumps(model))):
        assert_allclose(copy.predict(X), model.predict(X), rtol=0, atol=0)
    session = pytest.importorskip("onnxruntime").InferenceSession(elmfast.to_onnx(model).SerializeToString())
    for rows in (X * 1.1, X[:1], X[:0]):
        exported = session.run(None, {session.get_inputs()[0].name: rows})[0].ravel()
        assert_allclose(exported, model.predict(rows) if len(rows) else [], atol=0.005 * NOISE)


def test_dask_and_files_give_the_same_model(tmp_path):
    da = pytest.importorskip("dask.array")
    X, Y = make_rows(900)
    np.save(tmp_path / "X.npy", X)
    model = partial(KernelELMRegressor, gamma=[0.1, 3.0], alpha=0.02, n_centers="fast", calibrate=True)
    expected = model().fit(X, Y).predict(X)
    for rows in (np.load(tmp_path / "X.npy", mmap_mode="r"), da.from_array(X, chunks=(250, 3))):
        assert_allclose(model().fit(rows, Y).predict(rows), expected, atol=0.005 * NOISE)


@pytest.mark.parametrize(("exact_rows", "has_leaves"), [(0, True), (2000, False)])
def test_it_carries_on_where_the_leaves_matter(monkeypatch, exact_rows, has_leaves):
    monkeypatch.setattr(plan, "_CARRIED_ROWS", exact_rows)
    (X, Y), (Z, truth) = make_rows(1500), make_rows(2000, 1)
    first, exact = (solver_of(X, Y, n_centers).solve(ones(X), leave_one_out=True) for n_centers in ("fast", None))
    final = first.carried_on()
    assert final.left_out is first.left_out
    assert ("leaves" in final.method) == has_leaves
    assert rms(final.model(Z) - exact.model(Z)) < rms(first.model(Z) - exact.model(Z))
    assert rms(final.model(Z) - truth) < 1.03 * rms(exact.model(Z) - truth)


def test_the_exact_solve_that_it_carries_on_to_may_iterate(monkeypatch):
    monkeypatch.setattr(plan, "_CARRIED_ROWS", 10_000)
    monkeypatch.setattr(plan, "_LEAF_GROWTH", 1000)
    X, Y = make_rows(5000)
    assert solver_of(X, Y).solve(ones(X)).carried_on().method == "conjugate gradients"


def test_it_stops_where_the_wide_fit_leaves_only_noise():
    X, _ = make_rows(1500)
    solution = solver_of(X, X[:, :1] + np.random.default_rng(1).normal(size=(1500, 1))).solve(ones(X))
    assert solution.carried_on() is solution
