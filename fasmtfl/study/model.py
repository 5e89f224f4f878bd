"""One model fitted to a whole cohort: predictions, their intervals, and its biomarkers."""

import warnings
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from numbers import Integral
from typing import Annotated, Any, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from fasmtfl.core.arrays import Features, Floats
from fasmtfl.core.checks import check_count, check_level
from fasmtfl.core.cohort import AnyCohort
from fasmtfl.core.estimator import ScoreRegressor
from fasmtfl.core.parallel import single_threaded_blas
from fasmtfl.core.shared import Shared
from fasmtfl.core.stored import Key
from fasmtfl.study.biomarkers import GraphAdditions, graph_additions, rank_features, score_columns
from fasmtfl.study.calibration import LEVELS, ScaleCalibration
from fasmtfl.study.data import Study
from fasmtfl.study.inputs import gather_inputs, label_study, refuse_infinity, unnamed_scores
from fasmtfl.study.models import check_settings, make_model
from fasmtfl.study.outcomes import check_cuts
from fasmtfl.study.pipeline import NO_LEVELS, Pipeline
from fasmtfl.study.profile import Profile
from fasmtfl.study.unusual import Novelty


class StudyModel(ScoreRegressor, kind="StudyModel"):
    """A model of `evaluate`, fitted as it is there, with intervals and biomarkers.

    Parameters
    ----------
    model : a name from `fasmtfl.study.models.MODELS`, or a scikit-learn regressor.
    covariates : columns of X, by name or index, that are fitted without a penalty.
    graph, standardize, fas_params, harmonize : as for `evaluate`.
    cv : the folds that tune the model and give its out-of-fold residuals; a count or a splitter.
    level : the default coverage of `predict_interval`. None fits no intervals.
    n_jobs : how many folds run at once. It does not change the results.
    random_state : the seed of the folds.

    Attributes
    ----------
    pipeline_ : the fitted preparation, estimator and calibration.
    estimator_ : that estimator, which takes prepared arrays.
    standardized_coef_ : (scores, columns) weights in sd of score per sd of column; for a curved
        model, its mean slopes. None for another library's regressor.
    """

    pipeline_: Annotated[Pipeline, Key("pipeline")]
    additions_: Annotated[GraphAdditions, Key("graph_additions")]
    profile_: Annotated[Profile | None, Key("profile")]  # files of format version 1 have none
    recipe_: Any  # how to read new subjects, if a cohort or a file told it

    def __init__(
        self,
        model: Any = "blend",
        *,
        covariates: Any = None,
        graph: Any = None,
        standardize: bool | None = None,
        fas_params: Mapping[str, Any] | None = None,
        harmonize: bool = False,
        cv: Any = 5,
        level: float | None = 0.9,
        n_jobs: int | None = None,
        random_state: Any = 0,
    ) -> None:
        self.model = model
        self.covariates = covariates
        self.graph = graph
        self.standardize = standardize
        self.fas_params = fas_params
        self.harmonize = harmonize
        self.cv = cv
        self.level = level
        self.n_jobs = n_jobs
        self.random_state = random_state

    @property
    def estimator_(self) -> ScoreRegressor:
        return self.pipeline_.estimator

    @property
    def standardized_coef_(self) -> Floats | None:
        return self.feature_weights()

    def linear_part(self) -> ScoreRegressor:
        return self.estimator_.linear_part()

    def feature_weights(self) -> Floats | None:
        return self.pipeline_.feature_weights()

    def tuned_settings(self) -> dict[str, Any]:
        return self.estimator_.tuned_settings()

    def fit(
        self, X: ArrayLike | AnyCohort, y: ArrayLike | None = None, groups: ArrayLike | None = None
    ) -> Self:
        """Fit on a cohort, or on X and y, which may both hold NaN.

        Groups, repeated ids and near copies stay in one fold.
        """
        inputs = gather_inputs(X, y, groups=groups, covariates=self.covariates)
        data = self._start_fit(inputs.X, inputs.Y, inputs.covariates, inputs.groups)
        return self._fit(label_study(data, inputs), Shared())

    def fit_study(self, study: Study, shared: Shared | None = None) -> Self:
        """Fit a new model on a study that is already checked, and has named columns.

        Named models that differ in nothing but their name may have one `shared`.
        """
        self._record_shapes(study, study.scores, flat=False)
        self.feature_names_in_ = study.features.to_numpy(dtype=object)
        return self._fit(study, shared or Shared())

    def _fit(self, study: Study, shared: Shared) -> Self:
        levels = NO_LEVELS if self.level is None else np.union1d(LEVELS, check_level(self.level))
        cv = check_count("cv", self.cv, 2) if isinstance(self.cv, Integral) else self.cv
        settings = check_settings(
            study,
            self.graph,
            self.standardize,
            self.fas_params,
            cv,
            self.random_state,
            self.n_jobs,
            self.harmonize,
        )
        model = make_model(self.model, study, settings)
        with single_threaded_blas:
            # Splits that the user made count the rows as they are.
            rows = None if isinstance(cv, Integral) else np.arange(len(study.Y))
            prepared = shared.get("prepared", partial(model.prepare, study, rows))
            self.pipeline_ = model.fit(prepared, shared, levels, self.n_jobs)
            left = self.pipeline_.left_by_curves(prepared.study.X, prepared.study.Y)
            self.profile_ = shared.get("profile", partial(Profile.fit, prepared.study))
            self.additions_ = graph_additions(
                self.estimator_, replace(prepared.study, Y=left), shared
            )
        self.converged_ = self.estimator_.converged_
        return self

    def predict_checked(self, X: Features) -> Floats:
        return self.pipeline_.predict(X)

    def _refuse_values(self, X: Features) -> None:
        refuse_infinity(X, self._features())

    def _check_new_rows(self, X: ArrayLike) -> Features:
        values = super()._check_new_rows(X)
        novelty = self.novelty(values, X.index if isinstance(X, pd.DataFrame) else None)
        for sentence in novelty.sentences() if novelty else []:
            warnings.warn(sentence, stacklevel=3)
        return values

    def novelty(self, X: Features, ids: pd.Index | None = None) -> Novelty | None:
        """How an array's rows differ from the training rows; None if the model keeps no range."""
        if (bounds := self.pipeline_.preparation.bounds) is None:
            return None
        return Novelty.of(
            X, pd.RangeIndex(len(X)) if ids is None else ids, self._features(), bounds
        )

    def predict_interval(self, X: ArrayLike, level: float | None = None) -> tuple[Floats, Floats]:
        """Lower and upper bounds, shaped like `predict`, that cover a share `level` of new scores.

        The share is an average over new subjects like the training ones, for each score by itself.
        A named model's bounds stay within the range of the training scores.
        `level` defaults to the model's own; another is rounded up to a whole percent, 0.975, 0.995
        or 0.999. The bounds are infinite if the cohort had fewer than level / (1 - level) subjects.
        """
        check_is_fitted(self)
        level = self.level if level is None else check_level(level)
        lower, upper = self.pipeline_.interval(self._check_new_rows(X), level or 0)
        return self._like_y(lower), self._like_y(upper)

    def predict_probability(
        self, X: ArrayLike, above: Any = None, below: Any = None
    ) -> pd.DataFrame:
        """The probability that a score is strictly above, or below, a value.

        Cuts are given as `{"rankin": 2}`, `{"rankin": [2, 4]}` or `"rankin=2"`. The result has a
        column for each, such as `rankin_above_2`. For a diagnosis, `predict` gives the probability.
        """
        check_is_fitted(self)
        scores = score_names_of(self)
        if not (cuts := check_cuts(above, below, scores)):
            raise ValueError("Give a cut with above= or below=.")
        if not isinstance(self.pipeline_.calibration, ScaleCalibration):
            raise ValueError(
                "This model gives no probabilities. A named model does, if it was fitted by a "
                "later fasmtfl than 0.1.0."
            )
        chances = self.pipeline_.predict(self._check_new_rows(X), cuts)[:, len(scores) :]
        index = X.index if isinstance(X, pd.DataFrame) else None
        return pd.DataFrame(chances, index, [cut.name(scores) for cut in cuts])

    def biomarkers(self) -> pd.DataFrame:
        """Every feature that is not a covariate, the most important first.

        The columns are `feature`; `importance`, the norm of its weights, which is 0 if the model
        left it out; `weight_<score>`, in sd of score per sd of feature; and, for a feature that the
        graph brought in over plain MTFL, the neighbour that explains it (`brought_in_by`) and the
        weight of their `edge`, which in the correlation graph is their correlation.
        """
        check_is_fitted(self)
        weights, features = self.standardized_coef_, self._features()
        if weights is None:
            raise ValueError(f"{self.model!r} has no feature weights that fasmtfl can read.")
        neighbours, edges = np.full(len(features), None), np.full(len(features), np.nan)
        added = self.additions_
        neighbours[added.columns], edges[added.columns] = features[added.neighbours], added.edges
        scores = score_names_of(self)
        columns = {"feature": features, "importance": np.linalg.norm(weights, axis=0)}
        columns |= score_columns("weight", weights, scores)
        columns |= {"brought_in_by": neighbours, "edge": edges}
        covariates = np.union1d(self.covariate_columns_, self.linear_part().covariate_columns_)
        return rank_features(columns, covariates, ["importance"])

    def _features(self) -> pd.Index:
        return pd.Index(getattr(self, "feature_names_in_", range(self.n_features_in_)))

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags


def score_names_of(model: Any) -> list[str]:
    """What a fitted model's scores are called, by its recipe or by the table that it was given."""
    if (recipe := getattr(model, "recipe_", None)) is not None:
        return recipe.targets
    return model.score_names_ or unnamed_scores(model.n_scores_)


def model_label(model: Any) -> str:
    """The name of a named model, or else of its class."""
    is_named = isinstance(model, StudyModel) and isinstance(model.model, str)
    return model.model if is_named else type(model).__name__
