"""Saving a fitted model as a ZIP archive of JSON and arrays, and loading it without pickle."""

import io
import json
import math
import zipfile
from functools import cache, partial
from importlib.metadata import version
from typing import IO, Any

from numpy.lib import format as npy
from numpy.typing import NDArray

from fasmtfl import __version__
from fasmtfl.core.estimator import ScoreRegressor
from fasmtfl.core.parallel import checkpoint
from fasmtfl.io.recipe import Recipe
from fasmtfl.io.storage import version_1
from fasmtfl.io.storage.output import PathLike, atomic_file
from fasmtfl.io.storage.schema import build
from fasmtfl.io.storage.values import Decoder, Encoder

FORMAT = "fasmtfl model"
FORMAT_VERSION = 2
MAX_MANIFEST_BYTES = 2**27  # the names of several million voxels fit

_MANIFEST = "model.json"
LIBRARIES = ("numpy", "scipy", "scikit-learn", "pandas")


def save_model(
    model: Any, path: PathLike, *, recipe: Recipe | None = None, overwrite: bool = False
) -> None:
    """Write a fitted estimator to one file.

    Parameters
    ----------
    model : any fitted fasmtfl estimator.
    path : the exact path to write. The file appears whole or not at all.
    recipe : the `recipe` of the cohort that it was fitted on, so that `fasmtfl predict` reads new
        subjects the same way. A loaded model keeps its own by default.
    overwrite : whether to replace an existing file.
    """
    recipe = getattr(model, "recipe_", None) if recipe is None else recipe
    encoder = Encoder()
    try:
        if not isinstance(model, ScoreRegressor):
            raise TypeError(type(model).__name__)
        _check_model(model, recipe)
        manifest = {
            "format": FORMAT,
            "version": FORMAT_VERSION,
            "written_by": {"fasmtfl": __version__} | {name: version(name) for name in LIBRARIES},
            "model": encoder.encode(model),
            "recipe": encoder.encode(recipe),
        }
    except TypeError as error:
        raise ValueError(
            f"A model file cannot hold a {error}, only fasmtfl's estimators."
        ) from None
    except ValueError as error:
        raise ValueError(f"Cannot save this model: {error}.") from None
    text = json.dumps(manifest, allow_nan=False, separators=(",", ":"))
    if len(text) > MAX_MANIFEST_BYTES:
        raise ValueError(
            f"This model's names take over {MAX_MANIFEST_BYTES:,} bytes; fit on an array."
        )
    with (
        atomic_file(path, overwrite=overwrite) as temporary,
        zipfile.ZipFile(temporary, "w") as file,
    ):
        # ZipInfo's fixed date makes the same model give the same bytes.
        file.writestr(zipfile.ZipInfo(_MANIFEST), text)
        for number, array in enumerate(encoder.arrays):
            with file.open(zipfile.ZipInfo(_array_name(number)), "w", force_zip64=True) as member:
                npy.write_array(member, array, version=(1, 0), allow_pickle=False)


def load_model(path: PathLike) -> Any:
    """Read a model file. No code in it is run.

    Returns
    -------
    The fitted estimator. If a recipe was saved with it, that is its `recipe_`.

    Raises
    ------
    ValueError if the file is damaged, of another kind, or from a newer format.
    """
    with open(path, "rb") as stream:
        try:
            return _read(stream)
        except (MemoryError, ImportError):
            raise
        except Exception as error:  # damage can surface as any error of zipfile, json or NumPy
            cause = str(error) if type(error) is ValueError else f"it is damaged ({error!r:.200})"
            raise ValueError(f"Cannot load {path}: {cause.rstrip('.')}.") from None


def _array_name(number: int) -> str:
    return f"arrays/{number}.npy"


def _check_model(model: Any, recipe: Any) -> None:
    if not isinstance(model, ScoreRegressor) or not model.__sklearn_is_fitted__():
        raise ValueError("it is not a fitted estimator")
    if recipe is None:
        return
    if not isinstance(recipe, Recipe):
        raise ValueError("its recipe is not the `recipe` of a cohort")
    columns = recipe.columns()
    names = getattr(model, "feature_names_in_", columns)
    if len(columns) != model.n_features_in_ or list(names) != columns:
        raise ValueError("its recipe describes other columns than those it was fitted on")
    scores = model.score_names_ or recipe.targets
    if len(recipe.targets) != model.n_scores_ or scores != recipe.targets:
        raise ValueError("its recipe describes other scores than those it was fitted on")


def _read(stream: IO[bytes]) -> Any:
    if not zipfile.is_zipfile(stream):
        stream.seek(0)
        is_cut = _MANIFEST.encode() in stream.read(64)
        raise ValueError("it is cut short" if is_cut else "it is not a fasmtfl model file")
    size = stream.seek(0, io.SEEK_END)
    with zipfile.ZipFile(stream) as archive:
        manifest = _read_manifest(archive, size)
        decoder = Decoder(cache(partial(_read_array, archive)))
        model, recipe = decoder.decode(manifest["model"]), decoder.decode(manifest["recipe"])
    if manifest["version"] == 1:
        model, recipe = version_1.migrate_model(model), recipe and version_1.migrate_recipe(recipe)
    model, recipe = build(model, {}), build(recipe, {})
    _check_model(model, recipe)
    if recipe is not None:
        model.recipe_ = recipe
    return model


def _read_manifest(archive: zipfile.ZipFile, size: int) -> dict[str, Any]:
    if _MANIFEST not in archive.namelist():
        raise ValueError("it is not a fasmtfl model file")
    # With nothing compressed or overlapping, reading takes no more than the file's own size.
    members = archive.infolist()
    if any(member.compress_type != zipfile.ZIP_STORED for member in members):
        raise ValueError("its members are compressed, which fasmtfl never does")
    if sum(max(member.file_size, member.compress_size) for member in members) > size:
        raise ValueError("its members claim more bytes than it has")
    if archive.getinfo(_MANIFEST).file_size > MAX_MANIFEST_BYTES:
        raise ValueError(f"its {_MANIFEST} is larger than {MAX_MANIFEST_BYTES:,} bytes")
    manifest = json.loads(archive.read(_MANIFEST))
    if not isinstance(manifest, dict) or manifest.get("format") != FORMAT:
        raise ValueError("it is not a fasmtfl model file")
    if manifest["version"] > FORMAT_VERSION:
        raise ValueError(
            f"it has format version {manifest['version']}, and fasmtfl {__version__} reads up to "
            f"version {FORMAT_VERSION}. Install a newer fasmtfl"
        )
    return manifest


def _read_array(archive: zipfile.ZipFile, number: int) -> NDArray[Any]:
    checkpoint()
    info = archive.getinfo(_array_name(number))
    with archive.open(info) as member:
        # NumPy allocates whatever a header asks for, so the header is checked first.
        if npy.read_magic(member) != (1, 0):
            raise ValueError(f"{info.filename} is not a version 1.0 array")
        shape, _, dtype = npy.read_array_header_1_0(member)
        if dtype.kind not in "biuf":
            raise ValueError(f"{info.filename} holds something other than numbers")
        if (
            min(shape, default=0) < 0
            or math.prod(shape) * dtype.itemsize != info.file_size - member.tell()
        ):
            raise ValueError(f"{info.filename} is not as long as its header says")
        member.seek(0)
        return npy.read_array(member, allow_pickle=False)
