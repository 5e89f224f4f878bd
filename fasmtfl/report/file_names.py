"""Users' names as parts of the names of result files."""

import re
from collections.abc import Sequence

_LONGEST_NAME = 40


def file_names(given: Sequence[str]) -> dict[str, str]:
    """Each name as part of a file's; numbered if that would make two alike."""
    names = [re.sub(r"[^\w-]+", "_", name)[:_LONGEST_NAME] for name in given]
    if len({name.casefold() for name in names}) < len(names):
        names = [f"{number}-{name}" for number, name in enumerate(names, 1)]
    return dict(zip(given, names, strict=True))
