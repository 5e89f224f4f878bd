"""Which features are each other's mirror image, going by their names."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np

_VOXEL = re.compile(r"x(-?\d+(?:\.\d+)?)(_y-?[\d.]+_z-?[\d.]+)")
_INITIAL = re.compile(r"(?<![a-z])l|l$")  # as in lh_insula, Lhippo, Insula_L and InsulaL
_NUMBERED = re.compile(r"(?<![a-z])(aal_?|st)(\d+)")
# From left to right. AAL alternates, up to the vermis; ADNI lists one side and then the other.
_RIGHT_NUMBERS = {
    "aal": {left: left + 1 for left in range(1, 108, 2)},
    "st": {left: left + 59 for left in range(11, 68)} | {129: 130},
}


def mirror_pairs(names: Sequence[str]) -> list[tuple[int, int]]:
    """The positions of each left feature and its right one."""
    positions = {name.casefold(): position for position, name in enumerate(names)}
    lines: dict[str, dict[float, int]] = defaultdict(dict)
    pairs = []
    for name, position in positions.items():
        if voxel := _VOXEL.fullmatch(name):
            lines[voxel[2]][float(voxel[1])] = position
        elif right := next((each for each in _right_names(name) if each in positions), None):
            pairs.append((position, positions[right]))
    across = _mirrored_places(sorted({x for line in lines.values() for x in line}))
    for line in lines.values():
        pairs += [(line[x], line[across[x]]) for x in line if x in across and across[x] in line]
    return pairs


def _right_names(name: str) -> Iterator[str]:
    """What the right feature may be called, if this is a left one."""
    if "left" in name:
        yield name.replace("left", "right")
    for initial in _INITIAL.finditer(name):
        yield f"{name[: initial.start()]}r{name[initial.end() :]}"
    if numbered := _NUMBERED.search(name):
        atlas, digits = numbered.groups()
        if right := _RIGHT_NUMBERS[atlas.rstrip("_")].get(int(digits)):
            yield f"{name[: numbered.start(2)]}{right:0{len(digits)}}{name[numbered.end() :]}"


def _mirrored_places(places: list[float]) -> dict[float, float]:
    """For each negative x, the one within half a voxel of -x: a grid need not be symmetric."""
    right = np.array([x for x in places if x > 0])
    if not len(right):
        return {}
    reach = np.diff(places).min(initial=np.inf) / 2 * (1 + 1e-6)
    nearest = {x: float(right[np.abs(right + x).argmin()]) for x in places if x < 0}
    return {x: other for x, other in nearest.items() if abs(x + other) <= reach}
