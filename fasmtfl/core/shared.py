"""Work that several estimators can take from each other."""

from collections.abc import Callable, Hashable
from typing import Any, TypeVar

Result = TypeVar("Result")


class Shared:
    """Results by key. Its users have the same X, covariates, groups and folds, and one thread."""

    def __init__(self) -> None:
        self._results: dict[Hashable, Any] = {}

    def get(self, key: Hashable, make: Callable[[], Result]) -> Result:
        """The result for a key, which only its first user has to `make`."""
        if key not in self._results:
            self._results[key] = make()
        result: Result = self._results[key]
        return result
