import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LinearRegression

from fasmtfl import make_cohort


def test_default_cohort_has_the_papers_shape_and_graph():
    cohort = make_cohort()
    assert cohort.X.shape == (788, 319)
    assert list(cohort.Y) == ["ADAS", "MMSE", "RAVLT_TOTAL", "RAVLT_T30", "RAVLT_RECOG"]
    assert cohort.X.index.equals(cohort.Y.index)
    assert cohort.X.index.is_unique
    assert cohort.X.columns.is_unique
    pairs = np.corrcoef(cohort.X.T)[np.triu_indices(319, 1)]
    assert 2500 < (np.abs(pairs) > 0.5).sum() < 3500
    assert (pairs < -0.5).sum() > 10
    assert (cohort.X > 0).all(axis=None)
    assert cohort.Y.MMSE.between(0, 30).all()


def planted_fit(cohort):
    X = cohort.X[make_cohort(10).biomarkers]
    fit = LinearRegression().fit(X, cohort.Y).predict(X)
    return cohort.Y.corrwith(pd.DataFrame(fit, cohort.Y.index, cohort.Y.columns))


def test_planted_measures_predict_about_as_well_as_in_the_paper():
    np.testing.assert_allclose(planted_fit(make_cohort()), [0.66, 0.55, 0.5, 0.51, 0.42], atol=0.07)


def test_without_signal_nothing_is_planted():
    cohort = make_cohort(8000, 10, signal="none")
    assert cohort.biomarkers == []
    assert planted_fit(cohort).max() < 0.07


@pytest.mark.parametrize("signal", ["focal", "diffuse", "none"])
@pytest.mark.parametrize(("p", "t"), [(1, 1), (40, 3), (700, 12)])
def test_other_sizes(signal, p, t):
    cohort = make_cohort(50, p, t, signal=signal, visits=2, missing=0.2)
    assert (cohort.X.shape, cohort.Y.shape) == ((100, p), (100, t))
    assert cohort.X.index.nunique() == 50
    assert cohort.X.columns.is_unique
    assert set(cohort.biomarkers) <= set(cohort.X)
    assert 0.08 < cohort.Y.isna().mean(axis=None) < 0.32


def test_the_seed_fixes_the_cohort():
    pd.testing.assert_frame_equal(make_cohort(20, seed=3).Y, make_cohort(20, seed=3).Y)
    assert not make_cohort(20, seed=3).X.equals(make_cohort(20, seed=4).X)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [({"signal": "x"}, "signal"), ({"missing": 2}, "missing"), ({"n_subjects": 10**9}, "at most")],
)
def test_bad_arguments(arguments, message):
    with pytest.raises(ValueError, match=message):
        make_cohort(**arguments)
