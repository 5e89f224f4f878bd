"""How lists and numbers are written, on a page and in the terminal."""

from collections.abc import Iterable
from typing import Any

import numpy as np

_SMALLEST_P = 0.001
NO_CHANGE = 0.0005  # it would print as 0.0%
_IN_UNITS = ("rMSE", "MAE", "offset", "intercept", "effect")


def enumeration(items: Iterable[Any], most: int = 6, word: str = "and") -> str:
    """For example, "a, b and c", or "a, b and 7 more"."""
    names = [str(item) for item in items]
    if len(names) > most:
        names = [*names[: most - 1], f"{len(names) - most + 1:,} more"]
    return f" {word} ".join(filter(None, [", ".join(names[:-1]), *names[-1:]]))


def p_text(p: float) -> str:
    """A p-value as a table prints it."""
    if np.isnan(p):
        return "undefined"
    if p < _SMALLEST_P:
        return f"< {_SMALLEST_P}"
    return f"{p:.3f}" if p < 0.1 else f"{p:.2f}"


def p_clause(p: float) -> str:
    """The same in a sentence."""
    return f"p {p_text(p)}" if p < _SMALLEST_P else f"p = {p_text(p)}"


def percent(share: float) -> str:
    """A share that is not negative."""
    return "under 0.1%" if share < NO_CHANGE else f"{share:.{0 if share >= 0.1 else 1}%}"


def number(value: float, digits: str = "z.2f") -> str:
    """In this format, or "undefined"."""
    return "undefined" if np.isnan(value) else f"{value:{digits}}"


def significant(value: float, scale: float | None = None) -> str:
    """With three significant digits, or with as many decimals as `scale` then has."""
    size = abs(value if scale is None else scale)
    if not 1e-4 <= size < np.inf:
        return number(value, ".3g")
    return number(value, f"z,.{max(2 - int(np.floor(np.log10(size))), 0)}f")


def with_interval(metric: str, value: float, lower: float, upper: float) -> str:
    """For example, "0.62 (0.55 to 0.68)"."""
    # Where every resample agrees, as on an AUC of 1, they say nothing of the uncertainty.
    values = [value] if not lower < upper else [value, lower, upper]
    if metric.removesuffix("_within") in _IN_UNITS:
        # An offset is near zero, and no better known for that.
        scale = max(map(abs, values)) * (10 if metric == "offset" else 1)
        first, *ends = (significant(each, scale) for each in values)
    else:
        digits = {"coverage": "z.0%", "Brier": ".3f"}.get(metric, "z.2f")
        first, *ends = (number(each, digits) for each in values)
    return f"{first} ({' to '.join(ends)})" if ends else first


def spoken_scores(
    scores: Iterable[str], horizons: list[float], most: int = 6, word: str = "and"
) -> str:
    """An `enumeration`; in a prognosis, such as "ADAS13 and MMSE at 12 and 24 months"."""
    if not horizons:
        return enumeration(scores, most, word)
    months: dict[str, list[str]] = {}
    for name, _, horizon in (score.rpartition("@") for score in scores):
        months.setdefault(name, []).append(horizon)
    alike: dict[str, list[str]] = {}
    for name, own in months.items():
        alike.setdefault(enumeration(own, most, word), []).append(name)
    parts = (f"{enumeration(names, most, word)} at {when} months" for when, names in alike.items())
    return f", {word} ".join(parts)
