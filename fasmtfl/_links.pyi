from typing import Self, TypeAlias, final

import numpy as np
from numpy.typing import NDArray

from fasmtfl.core.arrays import Features, Floats

_Singles: TypeAlias = NDArray[np.float32]

@final
class Links:
    def __new__(cls, size: int, threshold: float, most: int, strongest: int) -> Self: ...
    @property
    def count(self) -> int: ...
    @property
    def partners(self) -> NDArray[np.intc]: ...
    @property
    def strengths(self) -> Floats: ...
    def listed(self) -> tuple[NDArray[np.intc], Floats]: ...
    def screen(
        self,
        total: _Singles,
        left_out: _Singles,
        first_row: int,
        first_column: int,
        shift: _Singles,
        scale: _Singles,
        array: Features,
        shares: Floats,
        mean: Floats,
        factor: Floats,
    ) -> None: ...
    def add_rows(self, rows: tuple[NDArray[np.intc], NDArray[np.intc], Floats]) -> None: ...
