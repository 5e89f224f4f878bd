"""Filling a page from the templates beside this module. Every value is escaped."""

from typing import Any

import pandas as pd
from jinja2 import Environment, PackageLoader, StrictUndefined

from fasmtfl.io.messages import count
from fasmtfl.io.storage.output import PathLike, atomic_file
from fasmtfl.report.wording import enumeration, number, p_text, significant


def write_page(
    template: str, values: dict[str, Any], path: PathLike, *, overwrite: bool = False
) -> None:
    """Write a template that extends `layout.html.j2`. The file appears whole or not at all."""
    text = make_environment().get_template(template).render(values)
    with atomic_file(path, overwrite=overwrite) as temporary:
        temporary.write_text(text, encoding="utf-8", errors="replace")


def make_environment() -> Environment:
    """The templates, and the filters that they use."""
    environment = Environment(
        loader=PackageLoader(__package__),
        autoescape=True,
        undefined=StrictUndefined,
        lstrip_blocks=True,
    )
    environment.filters.update(count=count, enumeration=enumeration, p=p_text, minus=_with_minus)
    environment.filters.update(
        number=lambda *given: _with_minus(number(*given)),
        significant=lambda value: _with_minus(significant(value)),
    )
    return environment


def records(table: pd.DataFrame | None) -> list[dict[Any, Any]]:
    """A table's rows, for a template to loop over."""
    return [] if table is None else table.to_dict("records")


def _with_minus(numbers: str) -> str:
    return numbers.replace("-", "\N{MINUS SIGN}")
