"""Ridge regression in an exponential kernel, whose metric each fold learns from its own rows."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from fasmtfl.blend.landmarks import POOL_SIZE, pool_people, pooled_landmarks, sketch, whitening
from fasmtfl.blend.metric import Geometry, Metric, Sample, learn_metric
from fasmtfl.blend.parts import Part, PartInputs, View
from fasmtfl.blend.ridge import fit_averaged_ridge
from fasmtfl.core.arrays import Floats, Indices, reciprocal, squared_norms
from fasmtfl.core.columns import Columns
from fasmtfl.core.forms import Embedding, Function, MetricExpansion, decay, distances
from fasmtfl.core.patterns import Projection, scored_rows
from fasmtfl.core.rounding import round_means
from fasmtfl.kernel.kernels import FactoredKernel, Kernel, require_kernel_memory
from fasmtfl.kernel.ridge import Targets

_AXES, _POOLS = 8, 70
# The metric takes an exact kernel fit, so its cost is bounded. The ridge then fits every row.
_MOST_ROWS, _MOST_FEATURES = 1000, 2000
_NO_SPREAD = 1e-9  # of a score's on all rows


def fit_metric_ridge(inputs: PartInputs, view: View, linear: Floats | None = None) -> Part:
    """The metric starts from a `linear` model's standardised weights, if they are given.

    They are (folds + 1, scores, columns of X). Each fold has its own, fitted without its test rows,
    and the last are those of all rows.
    """
    if linear is None:
        linear = np.zeros((len(inputs.folds) + 1, 0, len(view.spread)))
    basis = _Basis.learn(inputs, view, np.arange(len(inputs.units)), linear[-1])
    by_fold = partial(_fold_kernel, inputs, view, linear)
    solved, held_out = fit_averaged_ridge(inputs, basis.kernel, by_fold)
    return Part(basis.function(inputs, solved), held_out, basis.metric)


def _fold_kernel(inputs: PartInputs, view: View, linear: Floats, fold: int) -> Kernel:
    return _Basis.learn(inputs, view, inputs.folds[fold][0], linear[fold]).kernel


@dataclass(frozen=True)
class _Basis:
    """The exponential kernel of all rows in one metric, through landmarks."""

    metric: Metric  # per standard deviation of the columns
    kernel: FactoredKernel
    embedding: Embedding
    landmarks: Floats
    whitening: Floats

    @classmethod
    def learn(cls, inputs: PartInputs, view: View, train: Indices, linear: Floats) -> "_Basis":
        """With the metric that the scores of the `train` rows give."""
        Y = _training_residuals(inputs, train)
        if len(view.features) > _MOST_FEATURES:
            view = view.take(_most_promising(view.features, Y, linear[:, view.features.index]))
        metric, geometry = _learn(inputs, view, Y, linear[:, view.features.index])
        used = np.flatnonzero(geometry.stretch)
        stretched = view.take(used).times(geometry.stretch[used])
        axes = geometry.axes[:, used] / geometry.stretch[used]
        landmarks = _landmarks(stretched, axes, inputs.people)
        require_kernel_memory(len(Y), len(landmarks))
        embedding = Embedding(stretched.rounded().scaling, axes)
        whiten = whitening(decay(distances(landmarks, landmarks)))
        factor = np.empty((len(Y), len(landmarks)))
        for rows, distance in embedding.distances(view.features.X, landmarks):
            np.matmul(decay(distance), whiten.T, out=factor[rows])
        metric = metric.times(view.scaled_spread)
        return cls(metric, FactoredKernel(factor), embedding, landmarks, whiten)

    def function(self, inputs: PartInputs, solved: Floats) -> Function:
        """The model with these (scores, landmarks) coefficients."""
        of_design = inputs.scores.design_coefficients(solved @ self.kernel.matrix.T)
        scaling, axes = self.embedding.scaling, self.embedding.axes
        expansion = MetricExpansion(scaling, axes, self.landmarks, solved @ self.whitening)
        return Function(inputs.data.linear_form(of_design), expansion)


def _training_residuals(inputs: PartInputs, train: Indices) -> Floats:
    """(rows, scores): what the covariates leave, z-scored, in the `train` rows; NaN elsewhere."""
    scores = inputs.scores
    Y = np.full(scores.Y.shape, np.nan)
    for pattern in scores.varying_patterns():
        if pattern.observed[train].any():
            targets = Targets.of(scores, pattern, train)
            spread = targets.values.std(axis=1)
            Y[np.ix_(targets.rows, targets.scores)] = targets.values.T * reciprocal(
                spread * (spread > _NO_SPREAD)
            )
    return Y


def _most_promising(features: Columns, Y: Floats, linear: Floats) -> Indices:
    """The features with the largest linear weights, and then those that covary most with Y."""
    covariances = features.combine_rows(np.nan_to_num(Y.T))
    order = np.lexsort([-squared_norms(covariances.T), -squared_norms(linear.T)])
    return np.sort(order[:_MOST_FEATURES])


def _learn(inputs: PartInputs, view: View, Y: Floats, linear: Floats) -> tuple[Metric, Geometry]:
    columns, rows = view.features.index, scored_rows(Y)
    if not len(rows):
        nothing = np.zeros(len(columns)), np.zeros((0, len(columns)))
        return Metric(columns, *nothing), Geometry(*nothing)
    if len(rows) > _MOST_ROWS:
        rows = rows[np.linspace(0, len(rows) - 1, _MOST_ROWS).astype(np.intp)]
    values = view.features.read(rows)
    values -= values[0]  # a column that is constant on these rows is now exactly 0
    # Orthogonal columns make the fit the same whichever level of a covariate is the reference.
    design = np.sqrt(len(rows)) * Projection(inputs.scores.design[rows]).basis.T
    sample = Sample(columns, values - values.mean(axis=0), Y[rows], design)
    # With few people, many axes would span each of their rows.
    n_axes = min(_AXES, inputs.n_people // POOL_SIZE)
    return learn_metric(sample, n_axes, linear * reciprocal(view.scaled_spread))


def _landmarks(stretched: View, axes: Floats, people: Indices) -> Floats:
    """Points of the embedding. Their places on the axes are pooled too, and rounded apart."""
    rounded = stretched.rounded()
    along = rounded.project(axes)
    likeness = np.hstack([sketch(stretched.features), along - along.mean(axis=0)])
    pools = pool_people(sketch(Columns.unscaled(likeness)), people, _POOLS)
    spread = along.std(axis=0)
    if not len(pools):
        # Too few people for pools: the centre, and both ends of each axis.
        ends = np.vstack([np.zeros(len(axes)), np.diag(spread), -np.diag(spread)])
        places = round_means(along.mean(axis=0) + 2 * ends, spread)
        return np.hstack([np.zeros((len(places), len(rounded))), places])
    straight = pooled_landmarks(rounded, stretched.scaled_spread, pools)
    return np.hstack([straight, pooled_landmarks(Columns.unscaled(along), spread, pools)])
