from collections.abc import Callable
from typing import Self, final

from fasmtfl.base import Floats, Indices

@final
class Solver:
    def __new__(
        cls, problem: object, operator: object, memory: float, poll: Callable[[], None]
    ) -> Self: ...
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
