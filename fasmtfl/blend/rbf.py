"""Ridge regression in an RBF kernel that counts every feature alike."""

from dataclasses import dataclass

import numpy as np

from fasmtfl.blend.landmarks import pool_people, pooled_landmarks, sketch, whitening
from fasmtfl.blend.parts import Part, PartInputs, View
from fasmtfl.blend.ridge import fit_averaged_ridge
from fasmtfl.core.arrays import Floats, Indices, squared_norms
from fasmtfl.core.chunks import product
from fasmtfl.core.columns import Columns
from fasmtfl.core.forms import Function, KernelExpansion, LinearForm, rbf, rbf_chunks
from fasmtfl.kernel.kernels import (
    FactoredKernel,
    FullKernel,
    Kernel,
    default_gamma,
    is_narrow,
    require_kernel_memory,
)

_REACH = 1.0  # the exponent of the RBF kernel at the mean squared distance
_POOLS = 200  # A kernel through landmarks (Nystrom's method) takes time in line with the rows.


@dataclass(frozen=True)
class _Basis:
    """An RBF kernel of the training rows, as that of some landmarks plus a linear one.

    The linear kernel stands in for the directions that too few landmarks cannot span.
    """

    kernel: Kernel
    features: Columns  # scaled so that gamma is 1
    landmarks: Floats
    whitening: Floats  # from the landmarks' kernel columns to `curved`
    curved: Floats  # (rows, landmarks)
    straight: Columns  # the features of the linear kernel

    @classmethod
    def of(cls, view: View, people: Indices) -> "_Basis":
        gamma = _REACH * default_gamma(2 * np.square(view.scaled_spread).sum())
        view = view.times(np.sqrt(gamma))
        features, n_rows = view.rounded(), len(people)
        pools = pool_people(sketch(features), people, _POOLS)
        landmarks = pooled_landmarks(features, view.scaled_spread, pools)
        require_kernel_memory(n_rows, min(n_rows, len(landmarks) + len(features)))
        norms = squared_norms(landmarks)
        whiten = whitening(rbf(landmarks @ landmarks.T, norms, norms, 1.0))
        # The RBF kernel's slope at a typical distance, times the share of directions left over.
        weight = 2 * np.exp(-_REACH) * (1 - len(landmarks) // 3 / (len(features) or 1))
        straight = features.times(np.sqrt(weight)) if weight > 0 else features.take(slice(0))
        narrow = is_narrow(n_rows, len(landmarks) + len(straight))
        factor = np.empty((n_rows, len(landmarks) + (len(straight) if narrow else 0)))
        curved = factor[:, : len(landmarks)]
        for rows, between in rbf_chunks(features, landmarks, 1.0):
            np.matmul(between, whiten.T, out=curved[rows])
            if narrow:
                factor[rows, len(landmarks) :] = straight.read(rows)
        if narrow:
            kernel: Kernel = FactoredKernel(factor)
        else:
            kernel = FullKernel(product(curved, curved.T) + straight.gram())
        return cls(kernel, features, landmarks, whiten, curved, straight)

    def function(self, inputs: PartInputs, solved: Floats) -> Function:
        """The model with these (scores, kernel columns) coefficients."""
        if isinstance(self.kernel, FactoredKernel):
            of_curved, of_straight = np.split(solved, [len(self.landmarks)], axis=1)
        else:
            of_curved, of_straight = solved @ self.curved, self.straight.combine_rows(solved)
        of_design = inputs.scores.design_coefficients(solved @ self.kernel.matrix.T)
        terms = (inputs.data.covariates, of_design[:, 1:]), (self.straight, of_straight)
        form, dual = LinearForm.of_scaled(of_design[:, 0], *terms), of_curved @ self.whitening
        if not dual.any():
            return Function(form)
        return Function(
            form, KernelExpansion.single(self.features.scaling, self.landmarks, dual, 1)
        )


def fit_rbf(inputs: PartInputs, view: View) -> Part:
    """RBF kernel ridge on the features of a view."""
    basis = _Basis.of(view, inputs.people)
    solved, held_out = fit_averaged_ridge(inputs, basis.kernel)
    return Part(basis.function(inputs, solved), held_out)
