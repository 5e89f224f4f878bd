import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.linear_model import LinearRegression, Ridge
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.model_selection import KFold, cross_val_predict
from sklearn.preprocessing import scale

from fasmtfl import KernelRidgeCV
from fasmtfl.core.scores import AdjustedScores
from fasmtfl.kernel import kernels, ridge
from fasmtfl.kernel.banded import Banded
from fasmtfl.kernel.kernels import FactoredKernel, FullKernel
from fasmtfl.kernel.ridge_path import fit_ridge, held_out_noise, penalty_grid, validate_ridge
from fasmtfl.kernel.tridiagonal import Tridiagonal


def cohort(n, p, missing=0.0, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, p)) * rng.uniform(0.5, 3, p) + 10
    Y = X[:, :4] @ rng.normal(size=(4, 3)) + 2 * rng.normal(size=(n, 3))
    Y[rng.random(Y.shape) < missing] = np.nan
    return X, Y


def dense_ridge(K, design, y, alpha, train, test):
    """The bordered system of kernel ridge with unpenalised columns."""
    train = train[~np.isnan(y[train])]
    width = design.shape[1]
    system = np.block(
        [
            [K[np.ix_(train, train)] + alpha * np.eye(len(train)), design[train]],
            [design[train].T, np.zeros((width, width))],
        ]
    )
    solution = np.linalg.solve(system, np.append(y[train], np.zeros(width)))
    return np.hstack([K[np.ix_(test, train)], design[test]]) @ solution


@pytest.mark.parametrize("shape", [(80, 10), (40, 150)])
def test_linear_kernel_is_scikit_learns_ridge(shape):
    X, Y = cohort(*shape)
    model = KernelRidgeCV(standardize=False, cv=KFold(4))
    out_of_fold = model.fit_out_of_fold(X, Y)
    reference = Ridge(model.alpha_).fit(X, Y)
    assert_allclose(model.coef_, reference.coef_, atol=1e-8)
    assert_allclose(model.predict(X), reference.predict(X), atol=1e-7)
    assert_allclose(out_of_fold, cross_val_predict(reference, X, Y, cv=KFold(4)), atol=1e-7)
    assert_allclose(model.standardized_coef_, model.coef_ * X.std(0) / Y.std(0)[:, None])


@pytest.mark.parametrize(("kernel", "p"), [("linear", 10), ("linear", 90), ("rbf", 10)])
def test_missing_scores_and_covariates_match_the_bordered_system(kernel, p):
    X, Y = cohort(60, p, missing=0.2)
    folds = list(KFold(3).split(X))
    model = KernelRidgeCV(kernel=kernel, covariates=[0, 1], cv=folds)
    out_of_fold = model.fit_out_of_fold(X[:, :], Y)
    features, design, rows = scale(X[:, 2:]), np.c_[np.ones(60), X[:, :2]], np.arange(60)
    K = features @ features.T if kernel == "linear" else rbf_kernel(features, gamma=model.gamma_)
    for k, (y, alpha) in enumerate(zip(Y.T, model.alpha_, strict=True)):
        expected = dense_ridge(K, design, y, alpha, rows, rows)
        assert_allclose(model.predict(X)[:, k], expected, atol=1e-5)
        errors = []
        for a in model.cv_results_["alpha"][:30]:
            held_out = np.concatenate([dense_ridge(K, design, y, a, *fold) for fold in folds])
            errors.append(np.nanmean((held_out - y) ** 2))
            if a == alpha:
                assert_allclose(out_of_fold[:, k], held_out, atol=1e-5)
        ratios = errors / model.cv_results_["mean_error"][k, :30]
        assert_allclose(ratios, ratios[0], rtol=1e-6)


@pytest.mark.parametrize("memory", [0, np.inf])
@pytest.mark.parametrize("penalties", [[3.0], np.geomspace(100, 0.1, 50)], ids=["one", "many"])
@pytest.mark.parametrize("factored", [False, True])
def test_any_gaps_and_folds_match_the_bordered_system(factored, penalties, memory, monkeypatch):
    monkeypatch.setattr(kernels, "available_memory", lambda: memory)
    rng, rows = np.random.default_rng(0), np.arange(70)
    features, design = rng.normal(size=(70, 6)), np.c_[np.ones(70), rng.normal(size=70)]
    Y = features @ rng.normal(size=(6, 5)) + rng.normal(size=(70, 5))
    Y[rng.random(Y.shape) < [0, 0.1, 0.1, 0.3, 0.7]] = np.nan
    K, scores, penalties = features @ features.T, AdjustedScores(Y, design), np.array(penalties)
    kernel = FactoredKernel(features) if factored else FullKernel(K)
    bootstrap = rng.choice(50, 50)
    folds = [(rows[10:], rows[:10]), (rows[:30], rows[25:]), (bootstrap, rows[50:])]
    found = validate_ridge(kernel, scores, penalties, folds).predictions
    solved = fit_ridge(kernel, scores, penalties)
    for k, y in enumerate(scores.as_scores().T):
        for fold, predicted in zip(folds, found, strict=True):
            expected = [dense_ridge(K, design, y, alpha, *fold) for alpha in penalties]
            assert_allclose(predicted[k], expected, atol=1e-8)
        rest = dense_ridge(K, design, y, penalties[0], rows, rows) - kernel.matrix @ solved[k, 0]
        assert_allclose(design @ np.linalg.lstsq(design, rest)[0], rest, atol=1e-8)


@pytest.mark.parametrize("factored", [False, True])
def test_noise_is_the_least_error_of_explicit_leave_one_out(factored):
    X, Y = cohort(25, 8 if factored else 40, missing=0.1)
    features, design = scale(X[:, 1:]), np.c_[np.ones(25), scale(X[:, 0])]
    K = features @ features.T
    kernel = FactoredKernel(features) if factored else FullKernel(K)
    scores = AdjustedScores(Y, design)
    rows = np.arange(25)
    for y, noise in zip(Y.T, held_out_noise(kernel, scores) * scores.scale**2, strict=True):
        residuals = [
            [y[i] - dense_ridge(K, design, y, a, np.delete(rows, i), [i])[0] for i in rows]
            for a in penalty_grid(kernel)
        ]
        assert noise == pytest.approx(np.nanmean(np.square(residuals), axis=1).min(), rel=1e-6)


@pytest.mark.parametrize("kernel", ["linear", "rbf"])
def test_covariates_alone_are_least_squares(kernel):
    X, Y = cohort(30, 4)
    model = KernelRidgeCV(kernel=kernel, covariates=range(4)).fit(X, Y)
    assert_allclose(model.predict(X), LinearRegression().fit(X, Y).predict(X))


def test_groups_keep_repeated_subjects_from_choosing_an_interpolating_penalty():
    rng = np.random.default_rng(0)
    groups = np.repeat(np.arange(40), 3)
    X, y = rng.normal(size=(40, 200))[groups], rng.normal(size=40)[groups]
    assert KernelRidgeCV().fit(X, y).cv_results_["mean_error"].min() < 0.3
    assert KernelRidgeCV().fit(X, y, groups).cv_results_["mean_error"].min() > 0.8


@pytest.mark.parametrize("kernel", ["linear", "rbf"])
def test_fit_each_equals_separate_fits(kernel):
    X, Y = cohort(40, 50, missing=0.1)
    ys = [Y, Y[::-1], np.roll(Y, 1, axis=0), 2 * Y]
    model = KernelRidgeCV(kernel=kernel, covariates=[0])
    for y, fitted in zip(ys, list(model.fit_each(X, iter(ys))), strict=True):
        assert_allclose(fitted.predict(X), model.fit(X, y).predict(X), atol=1e-7)
        assert_allclose(fitted.alpha_, model.alpha_)


@pytest.mark.parametrize("reduce", [Tridiagonal, Banded])
@pytest.mark.parametrize("size", [1, 2, 64, 65, 66, 129, 700])
def test_a_reduction_solves_the_shifted_systems(reduce, size):
    rng = np.random.default_rng(0)
    factor, rows, others = (rng.normal(size=(count, size)) for count in (40, 3, 5))
    matrix, penalties = factor.T @ factor, np.array([50, 0.1, -1e5])
    system = reduce(matrix.copy())
    expected = np.stack(
        [np.linalg.solve(matrix + a * np.eye(size), rows.T).T for a in penalties], 1
    )
    expected[:, -1] = np.nan
    assert_allclose(system.solve(rows, penalties), expected, atol=1e-8)
    assert_allclose(system.bilinear_forms(rows, others, penalties), expected @ others.T, atol=1e-7)


@pytest.mark.parametrize("kernel", ["linear", "rbf"])
def test_the_reduction_for_large_kernels_gives_the_same_model(kernel, monkeypatch):
    X, Y = cohort(200, 90, missing=0.1)
    model = KernelRidgeCV(kernel=kernel, covariates=[0])
    expected = model.fit_out_of_fold(X, Y), model.predict(X)
    monkeypatch.setattr(ridge, "_BEYOND_CACHE", 0)
    assert_allclose((model.fit_out_of_fold(X, Y), model.predict(X)), expected, atol=1e-8)
