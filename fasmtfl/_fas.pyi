from collections.abc import Callable
from typing import Self, final, type_check_only

import numpy as np
from numpy.typing import NDArray

from fasmtfl.core.arrays import Features, Floats, Indices

@final
class SquaredError:
    def __new__(
        cls,
        *,
        X: Features,
        nonzero: object,
        mean: Floats,
        factor: Floats,
        squared_norms: Floats,
        correlations: Floats,
        sum_of_squares: float,
        pattern: NDArray[np.intc],
        roots: Floats,
        basis: Floats,
        grams: Floats | None,
    ) -> Self: ...

@type_check_only
class _Solves:
    def start_from(self, coef: Floats) -> None: ...
    def solve(
        self,
        penalties: Floats,
        tolerance: float,
        max_iter: int,
        coefs: Floats,
        gaps: Floats,
        iterations: Indices,
    ) -> None: ...

@final
class DualSolver(_Solves):
    def __new__(
        cls, error: SquaredError, require_memory: Callable[[int], None], poll: Callable[[], None]
    ) -> Self: ...

@final
class Solver(_Solves):
    def __new__(
        cls,
        error: SquaredError,
        require_memory: Callable[[int], None],
        poll: Callable[[], None],
        operator: object,
    ) -> Self: ...
    def use_stand_in(
        self, pooled: SquaredError, shares: Floats, weights: Floats, loadings: Floats | None
    ) -> None: ...
