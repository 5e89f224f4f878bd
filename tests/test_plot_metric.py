import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose

from fasmtfl import FASMTFL, BlendCV, StudyModel
from fasmtfl.report.plot_metric import plot_metric

RNG = np.random.default_rng(0)
X = pd.DataFrame(RNG.normal(size=(150, 6)), columns=list("abcdef"))
Y = 2 * X.e - X.b + 0.3 * RNG.normal(size=150)


@pytest.mark.parametrize("model", [BlendCV(cv=3), StudyModel("blend", cv=3, covariates="a")])
def test_the_plot_names_the_features_that_count_and_draws_their_coupling(model):
    ax = plot_metric(model.fit(X, Y), 2, ax=Figure().subplots())
    assert [label.get_text() for label in ax.get_yticklabels()] == ["e  1", "b  2"]
    assert_allclose(ax.collections[0].get_array(), [[1, -1], [-1, 1]], atol=0.1)
    assert_allclose([bar.get_width() for bar in ax.child_axes[0].patches], [80, 20], atol=7)


def test_a_model_without_a_metric_is_refused_and_an_empty_metric_is_said():
    with pytest.raises(ValueError, match="no learned metric"):
        plot_metric(FASMTFL().fit(X, Y))
    ax = plot_metric(BlendCV(cv=3).fit(X, 0 * Y), ax=Figure().subplots())
    assert "no feature" in ax.texts[0].get_text()
