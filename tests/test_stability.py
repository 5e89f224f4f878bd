import numpy as np
import pytest

from fasmtfl import make_cohort, stability_selection
from fasmtfl.core import correlations
from fasmtfl.study.data import Study


@pytest.mark.parametrize("model", ["fas", "mtfl"])
def test_planted_features_are_stable_with_their_signs(model):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(200, 60))
    Y = X[:, :3] @ [[1, -1], [1, 1], [-1, 1]] + 3 * X[:, 3:4] + rng.normal(size=(200, 2))
    X[::9, 1], Y[::7, 0] = np.nan, np.nan
    result = stability_selection(X, Y, model=model, covariates=[3], n_subsamples=30)
    table = result.table.set_index("feature")
    assert {0, 1, 2} == set(result.stable[:3])
    assert len(result.stable) <= 5
    assert 3 not in table.index
    signs = table.loc[[0, 1, 2], ["sign_y0", "sign_y1"]]
    assert signs.to_numpy().tolist() == [[1, -1], [1, 1], [-1, 1]]
    assert table.weight_y1[0] < 0 < table.weight_y0[0]
    assert result.mean_selected == pytest.approx(result.settings["n_selected"], rel=0.3)
    assert result.false_bound == pytest.approx(result.mean_selected**2 / (0.5 * 59))


def test_halves_are_complementary_and_keep_subjects_whole(monkeypatch):
    cohort, halves = make_cohort(40, 30, 2, visits=3), []
    training = Study.take
    monkeypatch.setattr(
        Study, "take", lambda data, rows=None: halves.append(rows) or training(data, rows)
    )
    stability_selection(cohort.X, cohort.Y, n_subsamples=4)
    assert all((cohort.X.index[rows].value_counts() == 3).all() for rows in halves[1:])
    assert sorted(np.r_[halves[-1], halves[-2]]) == list(range(120))


def test_the_seed_alone_fixes_the_result():
    cohort = make_cohort(60, 30, 2)
    first, threads, other = (
        stability_selection(cohort.X, cohort.Y, n_subsamples=10, **options).table
        for options in ({}, {"n_jobs": 2}, {"random_state": 1})
    )
    assert first.equals(threads)
    assert not first.equals(other)


def test_constant_and_rare_scores_select_nothing():
    X = make_cohort(20, 12).X.to_numpy()
    for y in (np.ones(20), np.r_[1, np.full(19, np.nan)]):
        assert stability_selection(X, y, n_subsamples=4).mean_selected == 0


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"threshold": 0.5}, "above 0.5"),
        ({"n_selected": 13}, "12 features"),
        ({"groups": np.arange(20) % 3}, "groups, not 3"),
        ({"covariates": range(12)}, "nothing to select"),
    ],
)
def test_bad_input_is_named(options, message):
    cohort = make_cohort(20, 12)
    with pytest.raises(ValueError, match=message):
        stability_selection(cohort.X, cohort.Y, **options)


@pytest.mark.parametrize("p", [80, 1100], ids=["narrow", "wide"])
def test_a_dense_graph_is_thinned_and_not_refused(monkeypatch, p):
    monkeypatch.setattr(correlations, "MAX_EDGES", 100)
    rng = np.random.default_rng(0)
    X = rng.normal(size=(100, p)) + 1.3 * rng.normal(size=(100, 1))
    y = X[:, 3] + 0.3 * rng.normal(size=100)
    result = stability_selection(X, y, n_subsamples=10)
    assert result.settings["graph_thinned"]
    assert result.table.feature[0] == result.stable[0] == 3
    with pytest.raises(ValueError, match="the limit is 100"):
        stability_selection(X, y, fas_params={"thin": False})
