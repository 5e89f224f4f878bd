"""What kind of thing a score is, and the events that cuts make of it."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any, Literal

import numpy as np

from fasmtfl.core.arrays import Floats, Mask

Side = Literal["above", "below"]

_MOST_LEVELS = 8
_ROWS_PER_LEVEL = 5
_FEWEST_EVENTS = 10  # on either side, below which a probability cannot be judged


def is_diagnosis(y: Floats) -> bool:
    """Whether a score's values are 0 and 1, so that its prediction is a probability."""
    events, others = np.count_nonzero(y == 1), np.count_nonzero(y == 0)
    return bool(events and others) and events + others == np.count_nonzero(~np.isnan(y))


def find_diagnoses(Y: Floats) -> Mask:
    """`is_diagnosis` for each column."""
    return np.array([is_diagnosis(y) for y in Y.T], dtype=bool)


def ordered_levels(y: Floats) -> Floats:
    """The values of a score that has a few ordered levels, as Rankin does; else none."""
    observed = y[~np.isnan(y)]
    levels = np.unique(observed)
    is_ordinal = 2 < len(levels) <= min(_MOST_LEVELS, len(observed) / _ROWS_PER_LEVEL)
    return levels if is_ordinal else levels[:0]


@dataclass(frozen=True)
class Cut:
    """The event that a score is strictly above, or below, a value."""

    score: int
    side: Side
    value: float

    def name(self, scores: Sequence[str]) -> str:
        """Such as `rankin_above_2`."""
        return f"{scores[self.score]}_{self.side}_{self.value:g}"

    def passed(self, Y: Floats) -> Floats:
        """1 for the rows in which it happened, 0 for the others, and NaN without the score."""
        y = Y[:, self.score]
        return np.where(np.isnan(y), y, y > self.value if self.side == "above" else y < self.value)


def check_cuts(above: Any, below: Any, scores: Sequence[str]) -> list[Cut]:
    """From `{"rankin": 2}`, `{"rankin": [2, 4]}`, or strings such as `"rankin=2,4"`."""
    given: dict[Side, Any] = {"above": above, "below": below}
    cuts = [
        Cut(k, side, _number(side, value))
        for side in given
        for name, values in _entries(given[side])
        for k in _positions(side, name, scores)
        for value in values
    ]
    return list(dict.fromkeys(cuts))


def level_cuts(Y: Floats) -> list[Cut]:
    """For the ordinal scores, each cut between two levels that has enough rows on both sides."""
    return [
        Cut(k, "above", float(level))
        for k, y in enumerate(Y.T)
        for level in ordered_levels(y)
        if min((y > level).sum(), (y <= level).sum()) >= _FEWEST_EVENTS
    ]


def describe_rare_events(Y: Floats, scores: Sequence[str]) -> list[str]:
    """A sentence for each diagnosis with too few rows on one side."""
    return [
        f"{score} has its rarer value in only {fewest:,} of the rows, so its probabilities and "
        "their metrics are uncertain."
        for score, y in zip(scores, Y.T, strict=True)
        if is_diagnosis(y) and (fewest := min((y == 0).sum(), (y == 1).sum())) < _FEWEST_EVENTS
    ]


def _entries(given: Any) -> list[tuple[str, Iterable[Any]]]:
    if isinstance(given, Mapping):
        return [(str(name), np.atleast_1d(values).tolist()) for name, values in given.items()]
    texts = [] if given is None else [given] if isinstance(given, str | Real) else given
    parts = [str(text).rpartition("=") for text in texts]
    return [(name.strip(), values.split(",")) for name, _, values in parts]


def _positions(side: Side, name: str, scores: Sequence[str]) -> list[int]:
    """A name without its horizon stands for all of them."""
    spellings = [(score.casefold(), score.casefold().rpartition("@")[0]) for score in scores]
    found = [k for k, own in enumerate(spellings) if name.casefold() in own or not name]
    if not found or (not name and len(found) > 1):
        raise ValueError(
            f"--{side} ({side}= in Python) takes SCORE=VALUE, with a score among "
            f"{', '.join(scores)}; got {name!r}."
        )
    return found


def _number(side: Side, value: Any) -> float:
    try:
        if np.isfinite(number := float(value)):
            return number
    except (TypeError, ValueError):
        pass
    raise ValueError(f"A cut of --{side} ({side}= in Python) must be a number; got {value!r}.")
