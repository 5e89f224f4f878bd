"""What the user declares about cells: missing values, events, and text that means a number."""

from collections.abc import Mapping, Sequence
from numbers import Real
from typing import Any

import numpy as np

from fasmtfl.io.cells import normalise, parse_number
from fasmtfl.io.messages import option
from fasmtfl.io.names import split_list


def parse_pairs(given: Any, columns: Sequence[str] = ()) -> list[tuple[str, str]]:
    """(glob of columns, value) pairs, from `"IQ=998,999"` or a dict. The glob "" is all."""
    if given is None:
        return []
    if isinstance(given, Mapping):
        return [(str(name), value) for name in given for _, value in parse_pairs(given[name])]
    pairs = []
    for entry in [given] if isinstance(given, str | Real) else given:
        glob = ""
        for part in split_list(str(entry), columns):
            name, equals, value = part.rpartition("=")
            glob = name.strip() if equals else glob
            pairs.append((glob, normalise(value)))
    return [(glob, value) for glob, value in pairs if value]


def parse_recode(recode: Any, columns: Sequence[str] = ()) -> list[tuple[str, str, float]]:
    """(glob of columns, text, number) triples, from `"age:89+=90"` or `{"age": {"89+": 90}}`."""
    if recode is None:
        return []
    triples = []
    if isinstance(recode, Mapping):
        for key, value in recode.items():
            glob, pairs = (key, value) if isinstance(value, Mapping) else ("", {key: value})
            triples += [_triple(str(glob), str(text), str(pairs[text])) for text in pairs]
        return triples
    for entry in [recode] if isinstance(recode, str | Real) else recode:
        glob = ""
        for part in split_list(str(entry), columns):
            rule, _, number = part.rpartition("=")
            name, colon, text = rule.rpartition(":")
            glob = name.strip() if colon else glob
            triples.append(_triple(glob, text, number, part))
    return triples


def _triple(glob: str, text: str, number: str, written: str = "") -> tuple[str, str, float]:
    value = parse_number(number)
    if not normalise(text) or value is None or not np.isfinite(value):
        raise ValueError(
            f"{option('recode')} takes COLUMN:TEXT=NUMBER, such as 'age:89+=90'; "
            f"got {written or f'{text}={number}'!r}."
        )
    return glob, normalise(text), value
