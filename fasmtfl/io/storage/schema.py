"""Objects as records of declared keys, and back. Everything is checked on the way back."""

from dataclasses import dataclass
from functools import cache
from types import UnionType
from typing import Annotated, Any, Union, get_args, get_origin, get_type_hints

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from sklearn.base import BaseEstimator

import fasmtfl.study.model  # noqa: F401  (it imports every kind of estimator)
from fasmtfl.core.arrays import Floats, Indices, Mask
from fasmtfl.core.stored import KINDS, Key

Sizes = dict[str, int]  # the length of each named axis

_DTYPES: dict[Any, type] = {
    Floats: np.float64,
    Indices: np.intp,
    Mask: bool,
    NDArray[np.object_]: object,
}


@dataclass(frozen=True)
class Record:
    """An object as a file holds it. Only an estimator has `parameters`."""

    kind: str
    fields: dict[str, Any]
    parameters: dict[str, Any] | None = None


@dataclass(frozen=True)
class Field:
    """An attribute that is saved."""

    attribute: str
    type: Any
    key: Key


@cache
def declared_fields(cls: type) -> dict[str, Field]:
    """A class's saved attributes, by their names in a file."""
    fields = {}
    for attribute, hint in get_type_hints(cls, include_extras=True).items():
        if get_origin(hint) is Annotated:
            kind, key = get_args(hint)
            fields[key.name] = Field(attribute, kind, key)
    return fields


def to_record(value: Any) -> Record:
    """The record of an object, or a TypeError. An estimator that is not fitted has no fields."""
    cls: type = type(value)
    if cls not in KINDS:
        raise TypeError(cls.__name__)
    held = vars(value)
    parameters = value.get_params(deep=False) if isinstance(value, BaseEstimator) else None
    if parameters is not None and not value.__sklearn_is_fitted__():
        return Record(KINDS[cls], {}, parameters)
    fields = {
        name: held[field.attribute]
        for name, field in declared_fields(cls).items()
        if field.attribute in held or not field.key.optional
    }
    return Record(KINDS[cls], fields, parameters)


def build(value: Any, sizes: Sizes) -> Any:
    """A value with an object for each record in it. A record inherits the `sizes` of its axes."""
    if isinstance(value, list):
        return [build(item, sizes) for item in value]
    if not isinstance(value, Record):
        return value
    classes = {kind: cls for cls, kind in KINDS.items()}
    if (cls := classes.get(value.kind)) is None:
        raise ValueError(f"this version of fasmtfl has no {value.kind[:60]!r}")
    if not issubclass(cls, BaseEstimator):
        return cls(**_attributes(cls, value, dict(sizes)))
    estimator = cls(**{name: build(item, {}) for name, item in (value.parameters or {}).items()})
    if value.fields:
        shared: Sizes = {axis: sizes[axis] for axis in ("columns", "scores") if axis in sizes}
        vars(estimator).update(_attributes(cls, value, shared))
    return estimator


def _attributes(cls: type, record: Record, sizes: Sizes) -> dict[str, Any]:
    declared = declared_fields(cls)
    if unknown := record.fields.keys() - declared.keys():
        raise ValueError(f"its {record.kind} has an unknown key, {min(unknown)[:60]!r}")
    required = {name for name, field in declared.items() if not field.key.optional}
    if absent := required - record.fields.keys():
        raise ValueError(f"its {record.kind} lacks the key {min(absent)!r}")
    sizes["two"] = 2
    attributes = {}
    # Plain values come first, so that the records inside are held to the sizes which they give.
    names = [name for name in declared if name in record.fields]
    for name in sorted(names, key=lambda name: isinstance(record.fields[name], Record)):
        field, value = declared[name], build(record.fields[name], sizes)
        if not _has_type(value, field.type):
            raise ValueError(f"the {name!r} of its {record.kind} is of the wrong type")
        if isinstance(value, BaseEstimator) and not value.__sklearn_is_fitted__():
            raise ValueError(f"the {name!r} of its {record.kind} is not fitted")
        if value is not None and not _fits(value, field.key, sizes, record.fields.get("flat")):
            raise ValueError(f"the {name!r} of its {record.kind} does not fit the other sizes")
        attributes[field.attribute] = value
    return attributes


def _has_type(value: Any, hint: Any) -> bool:
    if type(value) is hint:
        return True
    origin, arguments = get_origin(hint), get_args(hint)
    if hint in _DTYPES:
        return isinstance(value, np.ndarray | np.generic) and value.dtype == _DTYPES[hint]
    if origin in (Union, UnionType):
        return any(_has_type(value, option) for option in arguments)
    if origin is None:
        return hint is Any or isinstance(value, int | float if hint is float else hint)
    if not isinstance(value, origin):
        return False
    if origin is dict:
        return all(_has_type(pair, tuple[arguments]) for pair in value.items())  # type: ignore[valid-type]
    if origin is tuple:
        return len(value) == len(arguments) and all(map(_has_type, value, arguments))
    return all(_has_type(item, arguments[0]) for item in value)


def _fits(value: Any, key: Key, sizes: Sizes, flat: Any) -> bool:
    """Whether a value agrees with the sizes so far, to which it adds its own."""
    if key.counts:
        return sizes.setdefault(key.counts, value) == value > 0
    if not key.axes:
        return True
    axes = [
        "scores" if axis == "y" else axis for axis in key.axes.split() if axis != "y" or not flat
    ]
    is_array = isinstance(value, np.ndarray | np.generic | sparse.sparray)
    shape = value.shape if is_array else (len(value),)
    if len(shape) != len(axes):
        return False
    if any(sizes.setdefault(axis, size) != size for axis, size in zip(axes, shape, strict=True)):
        return False
    # Compiled code trusts these positions.
    return not key.indexes or bool(((value >= 0) & (value < sizes[key.indexes])).all())
