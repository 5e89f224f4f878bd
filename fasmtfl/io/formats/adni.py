"""What is special to ADNI's tables: their ids, visit codes, quality grades and column names.

Columns are given by their keys.
"""

import re

import numpy as np
from numpy.typing import NDArray

from fasmtfl.io.cells import Texts, normalise, respell

ID_COLUMNS = ("rid", "ptid")  # a table's own `ID` only numbers its records
PTID = re.compile(r"\d{3}_s_\d{4,5}")  # the site, then the RID
# In order of preference: VISCODE2 means the same in every phase, and VISCODE does not.
VISIT_COLUMNS = ("viscode2", "viscode")
QUALITY_COLUMN = "overallqc"
FAILED_NOTE = "left out {} whose OVERALLQC is Fail"
# ADNIMERGE repeats this column, in words, for the one scan that it chose.
FIELD_STRENGTH = "fldstreng"

# Regular expressions for words of keys, separated by spaces.
STATUS = "ptgender ptraccat ptethcat ptmarry pthand"
BOOKKEEPING = f"loni[su]?id viscode {FIELD_STRENGTH} colprot origprot fsver"
CLINICAL = "pteducat mmscore gdtotal ldeltotal limmtotal digitscor trabscor adni_(mem|ef|lan|vs)"

ZERO_IF_ABSENT = re.compile(r"st\d+(ta|ts|sa|cv)")
HEAD_SIZE = "st10cv"
_MEASURE = re.compile(r"st(\d+)(ta|ts|sa|cv|sv|hs)(_ucsf\w+)?")
_KINDS = {"ta": "thickness", "ts": "thickness", "sa": "area"}
_MERGED_VOLUMES = ("entorhinal", "fusiform", "midtemp", "wholebrain")  # as ADNIMERGE names them

_BASELINE = "bl"
# A subject is scanned and screened some weeks before the baseline visit.
_SCREENING = ("sc", "scmri", "v01", "v02", "4_sc")
# Later codes of ADNI2 to ADNI4 count from a phase's start, which differs from person to person.
_SAME_VISIT = dict.fromkeys(["m0", "m00", "m000", "v03", "4_bl", *_SCREENING], _BASELINE)
_SAME_VISIT |= {"v04": "m03", "v05": "m06"}

_HIPPOCAMPI = (29, 88)
# The regions that each grade speaks for, from the dictionary of UCSFFSX7. Its list for HIPPOQC
# has only the neighbours of the hippocampi.
_GRADED_REGIONS = {
    "tempqc": (26, 32, 40, 58, 60, 85, 91, 99, 117, 119),
    "frontqc": (15, 25, 39, 51, 55, 56, 74, 84, 98, 110, 114, 115),
    "parqc": (31, 43, 49, 57, 59, 90, 102, 108, 116, 118),
    "insulaqc": (129, 130),
    "occqc": (23, 35, 38, 48, 82, 94, 97, 107),
    "bgqc": (16, 42, 53, 75, 101, 112),
    "cwmqc": (20, 28, 79, 87, 150, 151, 152),
    "ventqc": (8, 9, 21, 30, 37, 80, 89, 96, 127),
    "hippoqc": (12, 24, 26, 44, 71, 83, 85, 103, *_HIPPOCAMPI),
    "lhipqc": _HIPPOCAMPI[:1],
    "rhipqc": _HIPPOCAMPI[1:],
}
GRADE_COLUMNS = {QUALITY_COLUMN, *_GRADED_REGIONS}


def measure_kind(key: str) -> str | None:
    """What a column measures, if it is one of ADNI's measures."""
    if match := _MEASURE.fullmatch(key):
        return _KINDS.get(match[2], "volume")
    return "volume" if key in _MERGED_VOLUMES else None


def visit(code: str) -> str:
    """The visit that a code of any phase stands for."""
    return _SAME_VISIT.get(code, code)


def counts_from_baseline(visits: Texts) -> NDArray[np.bool_]:
    """The visits whose code gives a time since the person's baseline, and not since a phase's."""
    return respell(visits, lambda code: bool(re.fullmatch(rf"{_BASELINE}|m\d+", code))).astype(bool)


def is_screening(written: Texts) -> NDArray[np.bool_]:
    """The rows whose code is a screening, and that only stand in for the baseline."""
    return np.isin(respell(written, normalise), _SCREENING)


def field_strength(text: str) -> str:
    """The number alone, from `1.5`, `1.5T` or `1.5 Tesla MRI`."""
    return re.sub(r"(\.0)?\s*(t|tesla.*)?$", "", normalise(text), count=1)


def has_failed(grades: Texts) -> NDArray[np.bool_]:
    """The segmentations that failed inspection. The tables keep their numbers all the same."""
    return respell(grades, normalise) == "fail"


def failing_grades(key: str) -> list[tuple[str, str]]:
    """The (column, grade) pairs under which this measure of a scan is not to be used."""
    if not (match := _MEASURE.fullmatch(key)):
        return []
    region = int(match[1])
    grades = [(column, "fail") for column, regions in _GRADED_REGIONS.items() if region in regions]
    if region in _HIPPOCAMPI or match[2] == "hs" or key == HEAD_SIZE:
        return grades
    return [*grades, (QUALITY_COLUMN, "hippocampus only")]
