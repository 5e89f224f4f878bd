"""Which names are those of brain measures, and what they measure.

A name is known if a format defines it, or if all of it reads as anatomy, a side and a quantity.
One foreign word makes it unknown, as in `MMSE_temporal_orientation` and `brain_age`.
"""

import re
from functools import lru_cache

from fasmtfl.io.formats import adni, enigma, freesurfer, nda
from fasmtfl.io.names import column_key

REGIONAL = "regional"  # the kind of a region's name that does not say what was measured

_QUANTITIES = {
    "thickness": "thickness thick thickavg thickstd thicknessstd",
    "area": "area surfarea surfavg",
    "volume": "volume volumes vol gmv wmv",
    "curvature": "curvature curv meancurv gauscurv gyrification lgi",
    "diffusion": "fa md rd",
    "other": "suvr cbf intensity density asymmetry ratio fraction percent",
}
_OTHER_WORDS = {
    # Alone, the name of one of these means its volume.
    "structure": """accumbens amygdala brainstem caudate cerebellum chiasm callosum claustrum etiv
        hippocampus hippocampi hippocampal hypointensities hyperintensities hypothalamus icv
        intracranial medulla midbrain pallidum pallidus plexus pons putamen striatum subiculum
        presubiculum parasubiculum fimbria hata tbv thalamus thalamic tiv ventraldc
        diencephalon ventricle ventricles ventricular vermis wmh""",
    "region": f"""{freesurfer.DESIKAN_KILLIANY} angular calcarine cingulate cingulum cortex
        forebrain gyrus heschl heschls lobe lobule operculum planum precuneous rectus rolandic
        sulcus""",
    # Tests are named after these too, so they need a side or a quantity.
    "place": """brain cerebellar cerebral cortical csf frontal gm gray grey hemisphere insular
        lesion limbic occipital olfactory orbitofrontal parietal prefrontal subcortical temporal
        vent white wm""",
    "side": "left right lh rh bilateral",
    "detail": """and ant anterior avg average basal body caudal cc central choroid cm corpus crus
        ctx dc division dorsal estimated fifth fissure fourth globus head inf inferior isthmus lat
        lateral matter mean med medial mid middle ml mm motor non nucleus of oper opercular optic
        orb orbital pars polare pole post posterior proper rostral stem sup superior supp
        supplementary surf surface tail temporale third total transverse tri triangular ventral
        whole""",
}
_CLASSES = {
    word: name for name, words in (_QUANTITIES | _OTHER_WORDS).items() for word in words.split()
}
_NUMBERED_REGION = re.compile(r"([lr]h_)?(aal\d?|roi|region|parcel)_?\d+|(7|17)networks_[lr]h_\w+")
_RESPELLED = [
    (re.compile(r"\bx?\d(rd|th)"), ""),  # R writes 3rd-Ventricle as X3rd.Ventricle
    (re.compile(r"(?<![a-z])ca[1-4]"), "hippocampus"),
    (re.compile(r"brain_stem"), "brainstem"),
    # A single letter is a side only on its own or before a structure.
    (re.compile(r"(?<![a-z])[lr](?![a-z])|^[lr](?=hipp|amyg|thal|caudate|puta|pall)"), "left"),
]
_HEAD_SIZE = re.compile(rf"(?<![a-z])(icv|e?tiv)(?![a-z])|intra_?cranial|^{adni.HEAD_SIZE}")
_TOTAL_VOLUME = re.compile(
    rf"(?:estimated_?)?(?:total_?)?(?:(?P<head>icv|e?tiv|intra_?cranial|{adni.HEAD_SIZE}\w*)"
    r"|(?P<lesion>lesion|infarct)(?=_?(?:vol|size)))(?:_?(?:vol|volume|size))?(?:_(?:bl|[mc]m3|ml|cc))?"
)
_LETTERS = re.compile(r"[^\W\d_]+")
_LONGEST_WORD = 60


@lru_cache(maxsize=2**16)
def measure_kind(name: str) -> str | None:
    """What a column measures, such as "thickness", or None if it is no known brain measure."""
    key = column_key(name)
    for defined in (freesurfer, adni, enigma, nda):
        if kind := defined.measure_kind(key):
            return kind
    if _NUMBERED_REGION.fullmatch(key):
        return REGIONAL
    for form, plain in _RESPELLED:
        key = form.sub(plain, key)
    classes: set[str] = set()
    for word in _LETTERS.findall(key):
        if (found := _read_word(word)) is None:
            return None
        classes |= found
    quantity = next((kind for kind in reversed(_QUANTITIES) if kind in classes), None)
    if "structure" in classes:
        return quantity or "volume"
    is_placed = "side" in classes or quantity not in (None, "other")  # a CSF ratio is an assay
    if "region" in classes or ("place" in classes and is_placed):
        return quantity or REGIONAL
    return None


@lru_cache(maxsize=2**12)
def _read_word(word: str) -> frozenset[str] | None:
    """The classes of the words that are run together in one, as in `lhcortexvol`."""
    if not word:
        return frozenset()
    if len(word) <= _LONGEST_WORD:
        for end in range(len(word), 0, -1):
            if word[:end] in _CLASSES and (rest := _read_word(word[end:])) is not None:
                return rest | {_CLASSES[word[:end]]}
    return None


def is_head_size(name: str) -> bool:
    """Whether a column is an intracranial volume, or has been divided by one."""
    return bool(_HEAD_SIZE.search(column_key(name)))


def total_volume(key: str) -> str | None:
    """Whose whole volume a column with this key holds: "head", "lesion" or None."""
    found = _TOTAL_VOLUME.fullmatch(key)
    return found.lastgroup if found else None


def stated_kind(name: str) -> str | None:
    """The kind of a known measure, or else the quantity that a word of its name states."""
    words = {_CLASSES.get(word) for word in _LETTERS.findall(column_key(name))}
    return measure_kind(name) or next((k for k in reversed(_QUANTITIES) if k in words), None)
