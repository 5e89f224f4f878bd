import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import Ridge
from sklearn.model_selection import KFold

from fasmtfl import make_cohort, permutation_test
from fasmtfl.study.exchange import find_exchange
from fasmtfl.study.inputs import check_study

QUICK = {"model": "mtfl", "n_permutations": 19, "cv": 3, "inner_cv": 3}


def test_a_strong_signal_in_repeated_subjects_gets_the_smallest_p_value():
    cohort = make_cohort(100, 15, 1, visits=3)
    Y = cohort.Y.assign(noise=np.random.default_rng(1).normal(size=100).repeat(3), flat=3.0)
    test = permutation_test(cohort.X, Y, **QUICK)
    table = test.table.set_index("score")
    assert test.p_value == table.p_value.ADAS == 1 / 20
    assert table.p_corrected.noise > 0.1
    assert np.isnan(table.r.flat)
    assert table.p_value.flat == 1
    assert (table.p_corrected >= table.p_value).all()
    assert test.null.shape == (19, 3)
    assert table.p_value.noise == (1 + (test.null_t.noise >= table.t.noise).sum()) / 20


def test_noise_gives_no_ties_even_where_tuning_selects_nothing():
    noise = make_cohort(60, 20, 1, signal="none")
    assert permutation_test(noise.X, noise.Y, **QUICK).null.ADAS.is_unique


def test_a_confound_is_signal_until_it_is_a_covariate():
    rng = np.random.default_rng(0)
    age = rng.normal(size=120)
    X = np.column_stack([age, age[:, None] + rng.normal(size=(120, 10))])
    y = 2 * age + rng.normal(size=120)
    assert permutation_test(X[:, 1:], y, **QUICK).p_value == 1 / 20
    assert permutation_test(X, y, covariates=[0], **QUICK).p_value > 0.1
    assert permutation_test(X, y + X[:, 1], covariates=[0], **QUICK).p_value == 1 / 20


@pytest.mark.parametrize("model", ["blend", "fas", "lasso", "ridge", Ridge()], ids=str)
def test_a_permutation_equals_a_fresh_test_of_the_permuted_scores(model):
    cohort = make_cohort(80, 12, 2, missing=0.1)
    X, Y = cohort.X.to_numpy(), cohort.Y.to_numpy()
    options = {"model": model, "n_permutations": 2, "cv": 3, "inner_cv": 3}
    test = permutation_test(X, Y, **options)
    sources = find_exchange(check_study(X, Y)).draw(np.random.default_rng([0, 2]))
    fresh = permutation_test(X, Y[sources], **options).table
    np.testing.assert_allclose(
        [test.null.iloc[1], test.null_t.iloc[1]], [fresh.r, fresh.t], atol=1e-6
    )


def test_r_is_that_of_the_folds_additions_at_one_size():
    cohort, added = make_cohort(80, 12, 1), np.empty(80)
    X, y = cohort.X.to_numpy(), cohort.Y.ADAS.to_numpy()
    for train, test in KFold(3, shuffle=True, random_state=0).split(X):
        own = Ridge().fit(X[train], y[train]).predict(X[test]) - y[train].mean()
        added[test] = own / np.sqrt(np.mean(own**2))
    found = permutation_test(X, y, model=Ridge(), n_permutations=1, cv=3).table.r
    np.testing.assert_allclose(found, np.corrcoef(added, y)[0, 1])


def test_whole_groups_move_within_their_block_and_gaps_stay():
    rng = np.random.default_rng(0)
    groups = rng.permutation(np.arange(90).repeat(np.arange(90) % 3 + 1))
    blocks, Y = groups % 2, np.where(groups % 5 == 0, np.nan, 1.0)
    exchange = find_exchange(check_study(np.ones((180, 1)), Y, groups, blocks=blocks))
    sources = exchange.draw(rng)
    assert sorted(sources) == list(range(180))
    assert (sources != np.arange(180)).mean() > 0.7
    assert (pd.Series(groups[sources]).groupby(groups).nunique() == 1).all()
    assert pd.Series(sources).groupby(groups).is_monotonic_increasing.all()
    np.testing.assert_array_equal(blocks[sources], blocks)
    np.testing.assert_array_equal(Y[sources], Y)


def test_twins_do_not_trade_with_one_subjects_two_visits():
    ids = np.r_[np.arange(10).repeat(2), np.arange(10, 30)]
    data = check_study(pd.DataFrame(np.ones(40), ids), np.ones(40), np.arange(40) // 2)
    assert (find_exchange(data).draw(np.random.default_rng(0))[:20] < 20).all()


def test_rows_still_move_when_each_has_its_own_gaps():
    cohort = make_cohort(60, 3, 30, missing=0.3)
    assert find_exchange(check_study(cohort.X, cohort.Y)).movable.all()


def test_the_seed_alone_fixes_the_result():
    cohort = make_cohort(50, 10, 2, signal="none")
    options = QUICK | {"n_permutations": 30, "model": "ridge"}
    first = permutation_test(cohort.X, cohort.Y, **options)
    assert first.null.equals(permutation_test(cohort.X, cohort.Y, n_jobs=2, **options).null)
    assert not first.null.equals(
        permutation_test(cohort.X, cohort.Y, random_state=1, **options).null
    )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"groups": np.arange(6).repeat([5, 6, 7, 8, 9, 15])}, "sites as blocks"),
        ({"blocks": np.arange(50)}, "Too few groups"),
        ({"blocks": [1, 2]}, "blocks has shape"),
        ({"model": "covariates"}, "name a model"),
        ({"n_permutations": 0}, "n_permutations"),
        ({"model": "best"}, "model must be one of"),
    ],
)
def test_bad_input_is_named(options, message):
    cohort = make_cohort(50, 10, 2)
    with pytest.raises(ValueError, match=message):
        permutation_test(cohort.X, cohort.Y, **options)
