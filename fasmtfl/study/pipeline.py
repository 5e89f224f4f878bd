"""The one way from rows to predictions: prepare, estimator, calibrate.

A fold, a permutation, a subsample, a fit on all subjects and a loaded file each hold a `Pipeline`.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Annotated, Any

import numpy as np
from sklearn.base import clone

from fasmtfl.blend.landmarks import PERSONS
from fasmtfl.core.arrays import Features, Floats, Indices
from fasmtfl.core.chunks import chunks
from fasmtfl.core.estimator import ScoreRegressor, TunedRegressor
from fasmtfl.core.folds import Fold, make_folds, pool_folds
from fasmtfl.core.parallel import run_tasks, single_threaded_blas
from fasmtfl.core.shared import Shared
from fasmtfl.core.stored import Key, Stored
from fasmtfl.study.calibration import Calibration, ConstantWidths, ScaleCalibration
from fasmtfl.study.curves import Curves, fit_curves
from fasmtfl.study.data import Study
from fasmtfl.study.outcomes import Cut
from fasmtfl.study.preparation import STEPS, Preparation, Prepared, prepare
from fasmtfl.study.preparation.covariates import CovariateFilling, site_numbers
from fasmtfl.study.preparation.imputation import Imputation
from fasmtfl.study.preparation.step import Step
from fasmtfl.study.site_offsets import Shrinkage, SiteOffsets, shrink_offsets
from fasmtfl.study.smoothing import smooth_courses

NO_LEVELS = np.empty(0)


@dataclass(frozen=True)
class Pipeline(Stored, kind="pipeline"):
    """A fitted model. It takes checked rows, which may have gaps."""

    preparation: Annotated[Preparation, Key("preparation")]
    curves: Annotated[Curves | None, Key("curves")]  # the estimator predicts what they leave
    estimator: Annotated[ScoreRegressor, Key("estimator")]
    calibration: Annotated[Calibration | None, Key("calibration")] = None
    sites: Annotated[SiteOffsets | None, Key("sites")] = None

    def predict(self, X: Features, cuts: Sequence[Cut] = ()) -> Floats:
        """(rows, scores) predictions, and then a column for the probability of each cut."""

        def finish(calibration: Calibration | None, predicted: Floats) -> Floats:
            if calibration is None:
                return np.pad(predicted, [(0, 0), (0, len(cuts))], constant_values=np.nan)
            return np.hstack([calibration.predict(predicted), calibration.chances(predicted, cuts)])

        return self._calibrated(X, finish)

    def interval(self, X: Features, level: float) -> tuple[Floats, Floats]:
        """(rows, scores) lower and upper bounds."""
        if self.calibration is None or not len(self.calibration.levels):
            raise ValueError("This model was fitted with level=None, so it has no intervals.")
        bounds = self._calibrated(X, lambda own, values: np.hstack(own.interval(values, level)))
        lower, upper = np.hsplit(bounds, 2)
        return lower, upper

    def feature_weights(self) -> Floats | None:
        """The estimator's, in standard deviations of the whole score."""
        weights = self.estimator.feature_weights()
        if weights is None or self.curves is None:
            return weights
        return weights * self.curves.spread_left[:, None]

    def left_by_curves(self, X: Features, Y: Floats) -> Floats:
        """What the estimator is to predict, for prepared rows."""
        return Y - _offset(self.curves, X)

    def uncalibrated(self, X: Features) -> Floats:
        """The predictions of the curves and the estimator, for prepared rows."""
        return self.estimator.predict_checked(X) + _offset(self.curves, X)

    def _calibrated(self, X: Features, finish: Callable[[Any, Floats], Floats]) -> Floats:
        """`finish` of each row's calibration and prediction."""
        with single_threaded_blas:
            X = self.preparation.apply(X)
            predicted = self.uncalibrated(X)
        if self.sites is None:
            return finish(self.calibration, predicted)
        numbers = site_numbers(X, self.sites.columns)
        values = finish(self.calibration, predicted + self.sites.corrections[numbers])
        if self.sites.elsewhere and (rows := numbers < 0).any():
            values[rows] = finish(self.sites.elsewhere, predicted[rows])
        return values


def _offset(curves: Curves | None, X: Features) -> Floats | float:
    return 0.0 if curves is None else curves.predict(X)


def _change_without_site(pipeline: Pipeline, prepared: Prepared) -> Floats:
    """What the training rows' predictions gain if their site is forgotten."""
    X, predict = prepared.study.X, pipeline.uncalibrated
    parts = chunks(*X.shape)
    return np.vstack([predict(prepared.without_site(part)) - predict(X[part]) for part in parts])


@dataclass(frozen=True)
class Model:
    """A pipeline that is yet to be fitted, with every safeguard."""

    name: str | None  # in the table of named models
    estimator: ScoreRegressor  # never fitted itself
    cv: Any = None  # gives out-of-fold predictions where the estimator has none of its own
    steps: tuple[type[Step], ...] = STEPS

    def prepare(self, study: Study, rows: Indices | None = None) -> Prepared:
        """A prepared copy of these rows, or of all, with the `targets` as its scores."""
        prepared = prepare(study, rows, self.steps)
        return replace(prepared, study=replace(prepared.study, Y=self.targets(prepared.study)))

    def targets(self, study: Study, Y: Floats | None = None) -> Floats:
        """What to fit for a prepared study's scores, or for others in their place."""
        if (courses := study.courses) is None:
            return study.Y if Y is None else Y
        return smooth_courses(study, courses if Y is None else courses.with_horizons_only(Y))

    def fit(
        self,
        prepared: Prepared,
        shared: Shared,
        levels: Floats = NO_LEVELS,
        n_jobs: int | None = None,
        for_new_sites: bool = True,
    ) -> Pipeline:
        """Fit, and calibrate on out-of-fold predictions, with intervals at these `levels`."""
        study = prepared.study
        (curves,) = shared.get("curves", partial(self._curves, prepared, [study.Y]))
        offset, estimator = _offset(curves, study.X), clone(self.estimator)
        left = replace(study, Y=study.Y - offset)
        held_out = self._fit_out_of_fold(estimator, left, shared, n_jobs) + offset
        pipeline = Pipeline(prepared.preparation, curves, estimator)
        observed = replace(study, Y=prepared.source.Y[prepared.rows])
        if len(study.site_columns) and study.n_units > 1:
            shrinkage, elsewhere = self._shrink(estimator, study, held_out), None
            if for_new_sites:
                change = _change_without_site(pipeline, prepared) - shrinkage.noise
                elsewhere = self._calibrate(observed, held_out + change, levels)
            sites = SiteOffsets(study.site_columns, shrinkage.corrections, elsewhere)
            pipeline, held_out = replace(pipeline, sites=sites), held_out + shrinkage.of_held_out
        return replace(pipeline, calibration=self._calibrate(observed, held_out, levels))

    def fit_each(self, prepared: Prepared, Ys: list[Floats]) -> Iterator[Pipeline]:
        """Fit to each of `Ys` without calibrating, and share what work can be shared."""
        X, each = prepared.study.X, self._curves(prepared, Ys)
        left = [Y - _offset(curves, X) for Y, curves in zip(Ys, each, strict=True)]
        fits = self.estimator.fit_each(X, left, prepared.study.groups)
        for curves, estimator in zip(each, fits, strict=True):
            yield Pipeline(prepared.preparation, curves, estimator)

    def _curves(self, prepared: Prepared, Ys: list[Floats]) -> list[Curves | None]:
        return fit_curves(prepared.study, prepared.complete_rows, Ys)

    def _shrink(self, estimator: ScoreRegressor, study: Study, held_out: Floats) -> Shrinkage:
        folds = make_folds(self.cv, len(study.Y), study.groups)
        return shrink_offsets(estimator, study, held_out, folds)

    def _calibrate(self, study: Study, held_out: Floats, levels: Floats) -> Calibration:
        return ScaleCalibration.fit(study, held_out, levels)

    def _fit_out_of_fold(
        self, estimator: ScoreRegressor, study: Study, shared: Shared, n_jobs: int | None
    ) -> Floats:
        if isinstance(estimator, TunedRegressor):
            shared.get(PERSONS, lambda: study.people)
            return estimator.fit_sharing(study.X, study.Y, study.groups, shared)
        estimator.fit(study.X, study.Y, groups=study.groups)
        if study.n_units < 2:
            return np.full(study.Y.shape, np.nan)
        folds = make_folds(self.cv, len(study.Y), study.groups)
        predictions = run_tasks(partial(self._predict_fold, study), folds, n_jobs=n_jobs)
        return pool_folds(folds, predictions, len(study.Y))

    def _predict_fold(self, study: Study, fold: Fold) -> Floats:
        # The rows are prepared already, but this fold may lack a level of a covariate.
        prepared, test = prepare(study, fold[0], [CovariateFilling]), fold[1]
        training = prepared.study
        predicted = np.full((len(test), study.Y.shape[1]), np.nan)
        if (learned := ~np.isnan(training.Y).all(axis=0)).any():
            fit = clone(self.estimator).fit(
                training.X, training.Y[:, learned], groups=training.groups
            )
            predicted[:, learned] = Pipeline(prepared.preparation, None, fit).predict(
                study.rows(test)
            )
        return predicted


@dataclass(frozen=True)
class PlainModel(Model):
    """The pipeline of a user's own regressor, which is fitted as it is: only gaps are filled."""

    steps: tuple[type[Step], ...] = (Imputation,)

    def targets(self, study: Study, Y: Floats | None = None) -> Floats:
        return study.Y if Y is None else Y

    def fit(
        self,
        prepared: Prepared,
        shared: Shared,
        levels: Floats = NO_LEVELS,
        n_jobs: int | None = None,
        for_new_sites: bool = True,
    ) -> Pipeline:
        if len(levels):
            return super().fit(prepared, shared, levels, n_jobs, for_new_sites)
        return next(self.fit_each(prepared, [prepared.study.Y]))

    def _curves(self, prepared: Prepared, Ys: list[Floats]) -> list[Curves | None]:
        return [None] * len(Ys)

    def _shrink(self, estimator: ScoreRegressor, study: Study, held_out: Floats) -> Shrinkage:
        nothing = np.zeros(held_out.shape)
        return Shrinkage(
            np.zeros((len(study.site_columns) + 2, len(study.scores))), nothing, nothing
        )

    def _calibrate(self, study: Study, held_out: Floats, levels: Floats) -> Calibration:
        return ConstantWidths.fit(study, held_out, levels)
