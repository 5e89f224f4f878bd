"""From the paths that a user gives to files of each kind: wildcards and folders."""

import glob
import os
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from fasmtfl.io.formats import bids
from fasmtfl.io.formats.freesurfer_folders import holds_stats
from fasmtfl.io.formats.workbooks import split_sheet
from fasmtfl.io.images.names import is_image
from fasmtfl.io.messages import option
from fasmtfl.io.storage.output import PathLike

Paths = PathLike | Iterable[PathLike]


@dataclass(frozen=True)
class Files:
    """A study's files. The first three kinds hold its features."""

    images: list[Path]
    stats: list[Path]  # FreeSurfer's files and folders
    tables: list[Path]
    scores: list[Path]


def find_files(features: Paths, scores: Paths, mask: PathLike | None) -> Files:
    """The files behind the paths. A table of features is not among the scores again."""
    if not isinstance(mask, str | os.PathLike | None):
        raise ValueError(f"mask must be the path of an image, got a {type(mask).__name__}.")
    images, stats, tables = _sort_features(_expand(features), mask)
    return Files(images, stats, tables, _score_tables(_expand(scores), tables))


def _expand(paths: Any) -> list[Path]:
    """Existing paths. Wildcards are expanded here too, as not every shell does it."""
    if paths is None:
        return []
    if isinstance(paths, str | os.PathLike | pd.DataFrame) or not isinstance(paths, Iterable):
        paths = [paths]
    expanded = []
    for given in paths:
        if not isinstance(given, str | os.PathLike):
            raise ValueError(f"Expected the path of a file, got a {type(given).__name__}.")
        path = Path(given).expanduser()
        if split_sheet(path)[0].exists():
            expanded.append(path)
        elif found := glob.glob(str(path)):
            expanded += sorted(map(Path, found))
        else:
            raise FileNotFoundError(f"There is no file or folder {path}.")
    return _distinct(expanded)


def _distinct(paths: Iterable[Path]) -> list[Path]:
    # Links stay as they are: a link's name may be what identifies the subject.
    return list({os.path.abspath(path): path for path in paths}.values())


def _sort_features(
    paths: list[Path], mask: PathLike | None
) -> tuple[list[Path], list[Path], list[Path]]:
    """Images, FreeSurfer folders and files, and tables."""
    images: list[Path] = []
    stats: list[Path] = []
    tables: list[Path] = []
    for path in paths:
        if holds_stats(path):
            stats.append(path)
        elif not path.is_dir():
            (images if is_image(path.name) else tables).append(path)
        elif inside := list(filter(is_image, glob.glob("**", root_dir=path, recursive=True))):
            images += sorted(path / file for file in inside)
        else:
            raise ValueError(f"The folder {path} holds neither FreeSurfer subjects nor images.")
    images = [path for path in images if not mask or os.path.abspath(path) != os.path.abspath(mask)]
    if not (images or stats or tables):
        raise ValueError("No file of features was given.")
    if images and (stats or tables):
        raise ValueError(
            f"The features mix images with {(stats + tables)[0]}. "
            f"A table of scores or covariates belongs after {option('scores')}."
        )
    return _distinct(images), stats, tables


def _score_tables(paths: list[Path], features: list[Path]) -> list[Path]:
    """The tables given and those in BIDS folders, except any that are among the features."""
    found = []
    for path in paths:
        found += bids.find_tables(path) if path.is_dir() else [path]
    already_read = {path.resolve() for path in features}
    return [path for path in _distinct(found) if path.resolve() not in already_read]
