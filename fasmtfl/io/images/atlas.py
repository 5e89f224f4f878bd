"""FreeSurfer annotations and label images: the regions of named features, and of voxels."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from fasmtfl.core.arrays import Floats
from fasmtfl.io.cells import WORD
from fasmtfl.io.images.label_names import read_label_names
from fasmtfl.io.images.volumes import FSAVERAGE_VERTICES, open_volume
from fasmtfl.io.messages import import_extra, listing
from fasmtfl.io.names import column_key
from fasmtfl.io.recipe import VoxelGrid
from fasmtfl.io.storage.output import PathLike

Labels = NDArray[np.integer]
_Key = tuple[str, tuple[str, ...]]  # the hemisphere or "", and the other words of a name

UNLABELLED = "unlabelled"

_SIDES = {"lh": "lh", "left": "lh", "l": "lh", "rh": "rh", "right": "rh", "r": "rh"}


@dataclass(frozen=True, eq=False)
class Hemisphere:
    """An inflated surface, and the region number of each of its vertices."""

    points: Floats
    faces: Labels
    labels: Labels


@dataclass(frozen=True, eq=False)
class Atlas:
    """Numbered regions, either on `hemispheres` ("lh", "rh") or in a `volume` with its `affine`."""

    source: str
    regions: dict[int, str]
    hemispheres: dict[str, Hemisphere]
    volume: Labels | None = None
    affine: Floats | None = None

    def locate(self, features: Iterable[Any]) -> dict[Any, int]:
        """The region of each feature whose name holds one's name. No match at all is an error."""
        features = list(features)
        if not (found := match_regions(self.regions, features)):
            raise ValueError(
                f"No feature is named after a region of {self.source}. Its regions are "
                f"{listing(self.regions.values(), 4)}; the features are {listing(features, 4)}."
            )
        return found

    def name_voxels(self, grid: VoxelGrid) -> NDArray[np.str_]:
        """The region at the centre of each of the grid's voxels. No region at all is an error."""
        if self.volume is None or self.affine is None:
            raise ValueError(
                f"{self.source} is on a surface. The atlas for images is a label image."
            )
        to_atlas = np.linalg.solve(self.affine, grid.affine)
        labels = ndimage.affine_transform(
            self.volume, to_atlas, output_shape=grid.mask.shape, order=0, mode="grid-constant"
        )
        present, which = np.unique(labels[grid.mask], return_inverse=True)
        if present[-1] <= 0:
            raise ValueError(
                f"No voxel of the images lies in a region of {self.source}. Atlas and images must "
                "be registered to the same space."
            )
        return np.array([self._label_name(number) for number in present.tolist()])[which]

    def _label_name(self, number: int) -> str:
        if number <= 0:
            return UNLABELLED
        name = self.regions.get(number, str(number))
        return f"label {name}" if name.isdecimal() else name


def match_regions(regions: dict[int, str], features: Iterable[Any]) -> dict[Any, int]:
    """The number of the region that each feature is named after, for those that are."""
    keys = {_key(name): number for number, name in regions.items()}
    return {name: n for name in features if (n := _region(_key(name), keys)) is not None}


def load_atlas(paths: PathLike | Sequence[PathLike], names: PathLike | None = None) -> Atlas:
    """Read regions to draw weights on, or to name clusters of voxels by.

    Parameters
    ----------
    paths : FreeSurfer annotations (`lh.*.annot`, `rh.*.annot`), or one label image in MNI space.
        An annotation that is not on fsaverage needs its subject's `../surf/?h.inflated`.
    names : for a label image, a text file with a label's number and its name on each line,
        such as `FreeSurferColorLUT.txt`. Without it, a feature's name must end in the number.

    Returns
    -------
    An `Atlas`, for `plot_regions` and `write_report`.
    """
    given = [paths] if isinstance(paths, str | os.PathLike) else paths
    files = [Path(path).expanduser() for path in given]
    if files and all(file.suffix == ".annot" for file in files):
        if names is not None:
            raise ValueError("An annotation names its own regions; names are for a label image.")
        return _read_annotations(files)
    if len(files) != 1:
        raise ValueError("An atlas is one label image, or an annotation for each hemisphere.")
    return _read_label_image(files[0], names)


def _key(name: Any) -> _Key:
    words = [w.lstrip("0") or "0" for w in WORD.findall(column_key(str(name))) if w != "ctx"]
    side = next((word for word in words if word in _SIDES), "")
    return _SIDES.get(side, ""), tuple(word for word in words if word != side)


def _region(feature: _Key, regions: dict[_Key, int]) -> int | None:
    """The region whose name is the longest run of the feature's words."""
    side, words = feature
    for length in range(len(words), 0, -1):
        for start in range(len(words) - length + 1):
            run = words[start : start + length]
            # A bare number counts only at the end, and the white matter under a gyrus is not it.
            if (run[0].isdigit() and run != words[-length:]) or ("wm" in words and "wm" not in run):
                continue
            if (number := regions.get((side, run), regions.get(("", run)))) is not None:
                return number
    return None


def _read_annotations(files: list[Path]) -> Atlas:
    regions: dict[int, str] = {}
    hemispheres: dict[str, Hemisphere] = {}
    for file in files:
        side = _key(file.stem)[0]
        if not side or side in hemispheres:
            raise ValueError(f"Give one annotation named lh.* and one named rh.*, not {file}.")
        labels, names = _read_annotation(file)
        labels = np.where(labels < 0, -1, labels + len(regions))
        numbered = enumerate(names, len(regions))
        regions |= {number: f"{side}_{name.decode(errors='replace')}" for number, name in numbered}
        points, faces = _surface(file, side, len(labels))
        hemispheres[side] = Hemisphere(points, faces, labels[: len(points)])
    return Atlas(listing(file.name for file in files), regions, dict(sorted(hemispheres.items())))


def _read_annotation(file: Path) -> tuple[Labels, list[bytes]]:
    """Each vertex's position among the names, or -1.

    nibabel's own positions count the indices that a colour table skips, and its names do not.
    """
    values, table, names = _read_freesurfer("read_annot", file, orig_ids=True)
    colours = table[:, 4]
    if len(colours) > len(names):
        is_entry = table.any(axis=1)
        is_entry[0] |= is_entry.sum() < len(names)  # "unknown" is black, as a gap is
        colours = colours[is_entry]
    if len(colours) != len(names):
        raise ValueError(f"The regions of {file} cannot be told apart by their colours.")
    positions = {colour: position for position, colour in enumerate(colours.tolist()) if colour}
    return np.array([positions.get(value, -1) for value in values.tolist()]), names


def _surface(file: Path, side: str, n_vertices: int) -> tuple[Floats, Labels]:
    if n_vertices in FSAVERAGE_VERTICES:
        meshes = import_extra("nilearn.datasets", "images").load_fsaverage("fsaverage5")
        mesh = meshes["inflated"].parts["left" if side == "lh" else "right"]
        return mesh.coordinates, mesh.faces
    own = file.absolute().parent.parent / "surf" / f"{side}.inflated"
    if not own.is_file():
        raise FileNotFoundError(f"{file} is not on fsaverage, so it needs the surface {own}.")
    points, faces = _read_freesurfer("read_geometry", own)
    if len(points) != n_vertices or not len(faces) or faces.min() < 0 or faces.max() >= n_vertices:
        raise ValueError(f"{own} is not a surface over the {n_vertices:,} vertices of {file}.")
    return points, faces


def _read_freesurfer(reader: str, file: Path, **options: Any) -> Any:
    read = getattr(import_extra("nibabel.freesurfer", "images"), reader)
    try:
        with np.errstate(over="raise"):
            return read(file, **options)
    except (FileNotFoundError, PermissionError):
        raise
    except Exception:  # nibabel passes on whatever NumPy makes of the bytes
        raise ValueError(f"{file} is damaged, or is not in FreeSurfer's format.") from None


def _read_label_image(file: Path, names: PathLike | None) -> Atlas:
    image = open_volume(file)
    values = np.nan_to_num(image.voxels())
    present = np.unique(values)
    if (present != np.round(present)).any() or not 0 < present[-1] < 2**31:
        raise ValueError(f"{file} is not a label image: its voxels must be whole region numbers.")
    regions = {int(number): str(int(number)) for number in present[present > 0]}
    if names is not None:
        listed = read_label_names(Path(names).expanduser(), regions.keys())
        regions = {number: listed[number] for number in regions if number in listed}
        if not regions:
            raise ValueError(f"No line of {names} has a label of {file} and its name.")
        first: dict[_Key, int] = {}
        for number, name in regions.items():
            if (other := first.setdefault(_key(name), number)) != number:
                raise ValueError(
                    f"{names} gives labels {other} and {number} one name, {name!r}, so a feature "
                    "could be drawn on either. Give each its own."
                )
    return Atlas(file.name, regions, {}, values.astype(np.int32), image.affine)
