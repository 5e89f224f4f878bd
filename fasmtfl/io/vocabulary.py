"""What the key of a column suggests that it holds, if that is no brain measure.

No word here makes a column a feature. A name that is missing here costs a note or an option.
"""

import re

from fasmtfl.io.formats import adni, freesurfer, nda, redcap


def _words(alternatives: str) -> re.Pattern[str]:
    """Finds any of these regular expressions, which spaces separate, as a whole word of a key."""
    return re.compile(rf"(?<![a-z])(?:{'|'.join(alternatives.split())})(?![a-z])")


_NUMBER = "(id|no|nr|num|number|code|name|label|key)"
_PERSON = f"(participant|subject|subj|sub|patient|pat|person)_?{_NUMBER}?"
_OF_FORMATS = (*adni.ID_COLUMNS, *nda.ID_COLUMNS, freesurfer.QDEC_BASE, "eid", "naccid")
PERSON_COLUMN = re.compile("|".join([_PERSON, *_OF_FORMATS]))
RECORD_COLUMN = re.compile(r"(record|study|case)_?id")  # a person in some studies
_ID_COLUMN = re.compile(r"((?!row|line|index)\w+_|scan|image|record|study|case|mri?|fs)?u?id")

# In order of preference.
VISIT_COLUMNS = [
    re.compile(form)
    for form in (
        *adni.VISIT_COLUMNS,
        f"session_?{_NUMBER}?",
        f"visit_?{_NUMBER}?",
        f"time_?point_?{_NUMBER}?",
        "|".join([*redcap.EVENT_COLUMNS, f"event_?{_NUMBER}", "naccvnum"]),
        "wave",
    )
]
_ANY_VISIT = re.compile("|".join(form.pattern for form in VISIT_COLUMNS))
SESSION_OR_STATUS = "ses"  # BIDS's short name for the session, and socio-economic status

_SITE = "site[a-z]* scanner[a-z]* cent(er|re) hospital cohort study batch vendor manufacturer"
_STATUS = f"sex gender s?dx[a-z]* diag(nosis)? group arm race ethnicity hand(edness)? {adni.STATUS}"
SITE, STATUS = _words(_SITE), _words(_STATUS)
AMOUNT = _words("age years? months? days? since duration time size count volume score distance")
BOOKKEEPING = _words(
    f"""{_SITE} u?id eid rid (subj|subject|image|scan|series|fam|family)[su]?id mrn participant
    subject patient family twin zygosity ^index$ ^row$ unnamed visit session timepoint wave ^run$
    [a-z]*date dob stamp ^years? ^months? ^days? ^m$ [a-z]*version status field_strength phase
    coil [a-z]*qc quality {adni.BOOKKEEPING}"""
)
# Some of these are also measures, such as fibre density, but then many columns have them.
SCAN_QUALITY = _words("qa (mean)?fd [tc]?[sc]nr dvars motion displacement euler efc fber fwhm iqr")
CLINICAL = _words(
    f"""{_STATUS} age ses educ[a-z]* bmi apoe[a-z]* scores? mmse moca adas[a-z]* cdr[a-z]*
    ravlt[a-z]* avlt [ch]vlt[a-z]* faq[a-z]* gds npi[a-z]* ecog[a-z]* m?pacc[a-z]* tmt nihss mrs
    rankin barthel updrs[a-z]* edss panss bdi hamd madrs phq [fvp]?s?iq raven neo wab cognition
    memory outcome {adni.CLINICAL}"""
)
_SHARED_LABEL = _words(f"{_SITE.replace(' study', '')} {_STATUS} fam(ily)? mother father twin")
# Levels of a diagnosis: those that are plainly not the event, and those that may be no level.
NO_EVENT = re.compile(
    r"(cn|cu|nc|nl|hc|td|ctrl?|controls?|healthy|normal|cognitively|no|n|none|not|non|neg|negative"
    r"|absent|false|stable|smci)(\W.*)?|non\w+"
)
NOT_KNOWN = re.compile(r"unk(nown)?|missing|pending|not (known|done|assessed|available)|n/?d|-+")


def is_visit_column(key: str) -> bool:
    """Whether a key is one that usually stands above visits."""
    return bool(_ANY_VISIT.fullmatch(key))


def labels_many(key: str) -> bool:
    """Whether a key names something that people share, such as a site, a family or a visit."""
    return bool(_SHARED_LABEL.search(key)) or is_visit_column(key) or key == "study"


def heads_people(key: str) -> bool:
    """Whether a key is one that usually stands above the ids of people."""
    return bool(PERSON_COLUMN.fullmatch(key) or freesurfer.TABLE_CORNER.fullmatch(key))


def heads_ids(key: str) -> bool:
    """Whether a key is one that usually stands above the ids of people, scans or records."""
    return heads_people(key) or bool(_ID_COLUMN.fullmatch(key) and not labels_many(key))
