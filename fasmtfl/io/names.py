"""What the name of a column or a subject says about it."""

import re
import unicodedata
from collections.abc import Callable, Iterable
from fnmatch import fnmatchcase
from functools import lru_cache
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

# Measures that FreeSurfer names differently from one release or tool to the next.
_SAME_MEASURE = {
    "left_thalamus_proper": "left_thalamus",
    "right_thalamus_proper": "right_thalamus",
    "estimatedtotalintracranialvol": "etiv",
}
_SEPARATORS = re.compile(r"[\s_.\-]+")

SUBJECT_COLUMN = re.compile(
    r"rid|ptid|eid|subjectkey|src_subject_id|sub|(participant|subject|subj|patient)(_?id)?|sub_?id"
)
FREESURFER_CORNER = re.compile(r"measure:\w+|[lr]h_aparc\w*")
# In order of preference: ADNI's VISCODE2 means the same in every phase, and VISCODE does not.
VISIT_COLUMNS = (
    *("viscode2", "viscode", "session_id", "session", "ses", "visit", "visit_id", "visit_code"),
    *("visit_number", "timepoint", "time_point", "eventname", "redcap_event_name", "wave"),
)


def _words(pattern: str) -> re.Pattern[str]:
    """Matches any of the alternatives as a whole word of a key."""
    return re.compile(rf"(?<![a-z])(?:{'|'.join(pattern.split())})(?![a-z])")


_SITE = r"site(id)? scanner[a-z]* cent(er|re) hospital cohort study batch vendor manufacturer"
_STATUS = r"sex (pt)?gender s?dx diagnosis group race ptraccat ptethcat ethnicity handedness"
_LABEL = r"((scan|mri|imaging|study|acquisition)_?)?({})(_?(id|code|no|num|number|bl))?"
SITE = re.compile(_LABEL.format("|".join(_SITE.split())))
STATUS = re.compile(_LABEL.format("|".join(_STATUS.split())))
BOOKKEEPING = _words(
    rf"""{_SITE} u?id rid ptid eid (subj|subject|image|loni|scan|series|fam|family)[su]?id mrn
    participant subject patient family twin zygosity ^index$ ^row$ unnamed visit viscode session
    timepoint wave ^run$ [a-z]*date dob stamp ^years? ^months? ^days? ^m$ [a-z]*version status
    [a-z]*qc fldstreng field_strength phase colprot origprot"""
)
CLINICAL = _words(
    rf"""{_STATUS} age educ[a-z]* pteducat bmi apoe[a-z]* scores? mmse mmscore moca adas[a-z]*
    cdr[a-z]* ravlt[a-z]* avlt cvlt[a-z]* faq[a-z]* gds gdtotal npi[a-z]* ecog[a-z]* m?pacc[a-z]*
    ldeltotal limmtotal digitscor trabscor tmt nihss mrs rankin barthel updrs[a-z]* edss panss
    bdi hamd madrs phq [fvp]?s?iq raven neo wab adni_(mem|ef|lan|vs) cognition memory outcome"""
)
BRAIN_MEASURE = re.compile(
    r"^(lh|rh|left|right|l|r|cc|ctx|wm|aal|roi)(_|\d)|_(lh|rh|left|right|l|r)$|^st\d+[a-z]{2}$"
    r"|^[lr](thal|caud|put|pal|hippo|amyg|accumb|latvent)|thick|surf|vol|area|curv|gyr|cort[ei]"
    r"|ventric|hippoc|amygd|thalam|caudate|putamen|pallid|cerebe?[lr]|brain|entorhinal|fusiform"
    r"|temporal|midtemp|frontal|parietal|occipital|cingul|insula|cuneus|hypoint|chiasm|lesion"
    r"|^(icv|e?tiv|csf|wmh|gm|wm)$"
)
THICKNESS = re.compile(r"_(thickness|thickavg)$|^st\d+ta$")


def fold(text: str) -> str:
    """Text without the differences that a reader does not see, and in lower case."""
    return (text if text.isascii() else unicodedata.normalize("NFKC", text)).strip().casefold()


@lru_cache(maxsize=2**16)
def column_key(name: str) -> str:
    """Two columns are the same if their keys are: case and word separators do not count."""
    key = _SEPARATORS.sub("_", fold(name).replace("&", "_and_"))
    return _SAME_MEASURE.get(key, key)


def matches(name: str, pattern: str) -> bool:
    """Whether a column has this name, or fits this shell-style pattern in any letter case."""
    return column_key(name) == column_key(pattern) or fnmatchcase(fold(name), fold(pattern))


def as_names(names: str | Iterable[str] | None) -> list[str]:
    """A list from a comma-separated string, or from the names one by one."""
    parts = names.split(",") if isinstance(names, str) else [] if names is None else names
    return list(dict.fromkeys(filter(None, (str(part).strip() for part in parts))))


def respell(cells: NDArray[np.object_], spelling: Callable[[str], Any]) -> NDArray[np.object_]:
    """`spelling` of each cell, worked out once for each distinct one."""
    which, distinct = pd.factorize(cells)
    return np.fromiter(map(spelling, distinct), object, len(distinct))[which]


def subject_key(label: str) -> str:
    """Ids are text, so 007 is not 7; but letter case and BIDS's `sub-` do not count."""
    return fold(label).removeprefix("sub-")


@lru_cache(maxsize=4096)
def level_key(label: str) -> str:
    """The same for every spelling of one category or visit: 1, 01 and 1.0; M and m."""
    text = " ".join(fold(label).split())
    text = re.sub(r"(?<=\w)\.$", "", text)
    whole = re.fullmatch(r"0*(\d+?)([.,]0*)?", text)
    return whole[1] if whole else text
