"""A simulated cohort shaped like the first paper's. It describes no real person."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import expit, logit

from fasmtfl.core.arrays import Floats
from fasmtfl.core.checks import check_choice, check_count, check_number
from fasmtfl.core.cohort import AnyCohort, Inputs

# Desikan-Killiany regions by lobe: typical area (mm2), thickness (mm), and thinning in disease.
_CORTEX = {
    "medial temporal": {
        "entorhinal": (390, 3.2, 0.9),
        "parahippocampal": (660, 2.6, 0.4),
        "temporalpole": (440, 3.5, 0.5),
        "fusiform": (3000, 2.6, 0.5),
    },
    "lateral temporal": {
        "bankssts": (950, 2.3, 0.4),
        "inferiortemporal": (3100, 2.7, 0.6),
        "middletemporal": (3100, 2.7, 0.6),
        "superiortemporal": (3600, 2.6, 0.4),
        "transversetemporal": (390, 2.2, 0.1),
        "insula": (2200, 2.9, 0.3),
    },
    "parietal": {
        "inferiorparietal": (4700, 2.3, 0.5),
        "postcentral": (4000, 1.9, 0.1),
        "precuneus": (3700, 2.2, 0.4),
        "superiorparietal": (5200, 2.0, 0.2),
        "supramarginal": (3600, 2.4, 0.4),
    },
    "frontal": {
        "caudalmiddlefrontal": (2100, 2.4, 0.3),
        "frontalpole": (250, 2.6, 0.1),
        "lateralorbitofrontal": (2500, 2.5, 0.2),
        "medialorbitofrontal": (1800, 2.3, 0.2),
        "paracentral": (1400, 2.2, 0.1),
        "parsopercularis": (1450, 2.4, 0.2),
        "parsorbitalis": (690, 2.6, 0.1),
        "parstriangularis": (1300, 2.3, 0.2),
        "precentral": (4700, 2.3, 0.1),
        "rostralmiddlefrontal": (5500, 2.2, 0.3),
        "superiorfrontal": (6700, 2.5, 0.3),
    },
    "cingulate": {
        "caudalanteriorcingulate": (690, 2.6, 0.0),
        "isthmuscingulate": (950, 2.3, 0.4),
        "posteriorcingulate": (1100, 2.4, 0.3),
        "rostralanteriorcingulate": (720, 2.8, 0.1),
    },
    "occipital": {
        "cuneus": (1400, 1.8, 0.0),
        "lateraloccipital": (4600, 2.1, 0.2),
        "lingual": (2900, 1.9, 0.1),
        "pericalcarine": (1400, 1.5, 0.0),
    },
}
# Typical volume (mm3), its relative spread, and loadings on head size, disease and fluid.
_PAIRED = {
    "Hippocampus": (3300, 0.17, 0.5, -1.3, -0.3),
    "Amygdala": (1250, 0.19, 0.5, -1.0, -0.2),
    "Accumbens-area": (470, 0.19, 0.3, -0.4, -0.5),
    "Thalamus": (6200, 0.11, 1.0, -0.2, -0.3),
    "Caudate": (3500, 0.15, 0.7, 0.0, 0.3),
    "Putamen": (4600, 0.14, 0.6, -0.3, -0.1),
    "Pallidum": (1600, 0.13, 0.7, 0.0, 0.0),
    "VentralDC": (3700, 0.12, 1.1, -0.1, -0.1),
    "Cerebellum-Cortex": (48000, 0.11, 0.8, -0.1, 0.0),
    "Cerebellum-White-Matter": (12500, 0.15, 0.6, 0.0, -0.3),
    "Cerebral-White-Matter": (220000, 0.13, 2.0, -0.2, -0.3),
    "Lateral-Ventricle": (19000, 0.45, 0.5, 1.2, 2.0),
    "Inf-Lat-Vent": (1000, 0.55, 0.2, 2.2, 1.8),
    "choroid-plexus": (1900, 0.22, 0.7, 0.3, 1.0),
    "vessel": (60, 0.50, 0.2, 0.0, 0.1),
    "WM-hypointensities": (2500, 0.60, 0.2, 0.3, 0.8),
}
_MIDLINE = {
    "3rd-Ventricle": (1800, 0.32, 0.4, 1.0, 1.5),
    "4th-Ventricle": (2000, 0.28, 0.4, 0.0, 0.4),
    "5th-Ventricle": (5, 0.60, 0.0, 0.0, 0.1),
    "CSF": (1500, 0.26, 0.5, 0.3, 0.9),
    "Brain-Stem": (20500, 0.11, 1.0, 0.0, -0.1),
    "Optic-Chiasm": (290, 0.22, 0.4, 0.0, 0.1),
    "non-WM-hypointensities": (60, 0.60, 0.1, 0.1, 0.4),
    "CC_Anterior": (740, 0.19, 0.4, -0.2, -0.7),
    "CC_Mid_Anterior": (350, 0.20, 0.2, -0.2, -1.1),
    "CC_Central": (340, 0.19, 0.2, -0.2, -1.1),
    "CC_Mid_Posterior": (310, 0.22, 0.2, -0.2, -1.1),
    "CC_Posterior": (880, 0.17, 0.4, -0.2, -0.5),
}
# Positive means that a larger measure goes with better cognition.
_BIOMARKERS = {
    "Left-Hippocampus": 1.0,
    "lh_middletemporal_thickness": 0.9,
    "lh_entorhinal_thickness": 0.8,
    "rh_entorhinal_thickness": 0.6,
    "rh_inferiorparietal_thickness": 0.7,
    "Left-Inf-Lat-Vent": -0.6,
    "Right-Amygdala": 0.6,
    "lh_inferiortemporal_volume": 0.6,
    "lh_isthmuscingulate_thickness": 0.5,
    "rh_precuneus_volume": 0.5,
}
# Mean, signed sd (ADAS rises with impairment), top of the scale, and the best possible r.
_SCORES = {
    "ADAS": (18.5, -9.0, 85, 0.68),
    "MMSE": (26.8, 2.8, 30, 0.58),
    "RAVLT_TOTAL": (32.5, 11.4, 75, 0.53),
    "RAVLT_T30": (4.2, 4.5, 15, 0.55),
    "RAVLT_RECOG": (9.8, 4.3, 15, 0.45),
}
_ATLAS_SIZE = 319
_SHARED_NOISE = 0.4  # the correlation between the scores' unexplained parts
_RESCAN = 0.02  # a measure's relative change between visits
_RETEST = 0.3  # a score's change between visits, in sd
# A year's decline in sd of the score: its mean, and its spread from each source.
_DECLINE, _BY_MEASURES, _BY_ABILITY, _BY_CHANCE = 0.2, 0.15, 0.05, 0.13
_ATROPHY = 0.15  # a planted measure's relative change for one sd of decline
_MAX_CELLS = 10**9


@dataclass(frozen=True)
class SimulatedCohort(AnyCohort):
    """Measures `X` and scores `Y`, indexed by id, and the measures that the scores depend on."""

    X: pd.DataFrame
    Y: pd.DataFrame
    biomarkers: list[str]

    def inputs(self) -> Inputs:
        return Inputs(self.X, self.Y)


def make_cohort(
    n_subjects: int = 788,
    n_features: int = _ATLAS_SIZE,
    n_scores: int = len(_SCORES),
    *,
    signal: str = "focal",
    visits: int = 1,
    decline: bool = False,
    dropout: float = 0,
    missing: float = 0,
    seed: int = 0,
) -> SimulatedCohort:
    """Simulate FreeSurfer measures (mm, mm2, mm3) and cognitive scores of an elderly cohort.

    Parameters
    ----------
    n_subjects : the number of people.
    n_features : 319 gives the mean and sd of thickness, the area and the volume of 68 cortical
        regions, 44 subcortical volumes and three totals. Fewer gives the planted measures and a
        random choice of the rest; more adds independent copies of the atlas (`_2`, `_3`, ...).
    n_scores : the first five are the paper's, and further ones are variations on them.
    signal : "focal" makes the scores depend on ten measures, "diffuse" a little on all of them,
        and "none" on none.
    visits : rows per subject, under one id. Without `decline` they differ only by the error of
        measurement.
    decline : whether the visits are a year apart, with scores that worsen at a rate which the
        signal's measures foretell. The index is then the id and the visit: `bl`, `m12`, ...
    dropout : about the chance of leaving for good before each later visit; it is higher for those
        who did worse at the last.
    missing : the chance that a score cell is NaN.
    seed : the same seed gives the same cohort, and the same `X` whatever the signal.

    Returns
    -------
    A `SimulatedCohort`, whose `biomarkers` is empty unless the signal is focal.
    """
    n = check_count("n_subjects", n_subjects, 2)
    p, t = check_count("n_features", n_features), check_count("n_scores", n_scores)
    check_choice("signal", signal, ("focal", "diffuse", "none"))
    check_number("missing", missing, 0, 1)
    if (check_number("dropout", dropout, 0, 1) or decline) and check_count("visits", visits) < 2:
        raise ValueError("decline and dropout need visits to be 2 or more.")
    if n * check_count("visits", visits) * (max(p, _ATLAS_SIZE) + t) + p * t > _MAX_CELLS:
        raise ValueError(f"A simulated cohort can have at most {_MAX_CELLS:,} cells.")
    rng = np.random.default_rng(check_count("seed", seed, 0))
    ids = pd.Index([f"sim-{i + 1:04d}" for i in range(n)], name="id")
    X = _measures(rng, n, p).set_axis(ids)
    biomarkers = [name for name in _BIOMARKERS if name in X] if signal == "focal" else []
    if signal == "focal":
        shared = np.array([_BIOMARKERS[name] for name in biomarkers])
        effects = shared[:, None] * rng.uniform(0.4, 1.6, (len(shared), t))
        explained = _standardize(_standardize(X[biomarkers].to_numpy()) @ effects)
    elif signal == "diffuse":
        effects = rng.standard_normal((p, 1)) + 0.5 * rng.standard_normal((p, t))
        explained = _standardize(_standardize(X.to_numpy()) @ effects)
    else:
        explained = np.zeros((n, t))
    years = np.tile(np.arange(visits, dtype=np.float64), n)
    rates = _rates(rng, explained) if decline else np.zeros((n, t))
    lost = rates.repeat(visits, axis=0) * years[:, None]
    abilities = _abilities(rng, explained, visits, years * (_BY_ABILITY if decline else 0.0)) - lost
    Y = _scores(abilities).set_axis(ids.repeat(visits))
    if visits > 1:
        X = X.iloc[np.arange(n).repeat(visits)] * np.exp(rng.normal(0, _RESCAN, (len(Y), p)))
    Y = Y.mask(rng.random(Y.shape) < missing)
    if decline:
        signs = np.sign([_BIOMARKERS[name] for name in biomarkers])
        X[biomarkers] *= np.exp(-_ATROPHY * np.outer(lost.mean(axis=1), signs))
        codes = [f"m{12 * year}" if year else "bl" for year in range(visits)]
        X.index = Y.index = pd.MultiIndex.from_product([ids, codes], names=["id", "visit"])
    if dropout:
        chances = expit(logit(dropout) - abilities.mean(axis=1).reshape(n, visits) / 2)
        leaves = rng.random((n, visits)) < chances
        stays = (leaves.cumsum(axis=1) - leaves == 0).ravel()
        X, Y = X[stays], Y[stays]
    return SimulatedCohort(X, Y, biomarkers)


def _standardize(values: Floats) -> Floats:
    centred = values - values.mean(axis=0)
    spread = centred.std(axis=0)
    return centred / np.where(spread > 0, spread, 1)


def _mix(*terms: tuple[float, Any]) -> Floats:
    """A weighted sum of independent standard normal factors, itself standard normal."""
    total: Any = sum(w * factor for w, factor in terms)
    return total / np.linalg.norm([w for w, _ in terms])


def _measures(rng: np.random.Generator, n: int, p: int) -> pd.DataFrame:
    columns = _atlas(rng, n)
    if p < _ATLAS_SIZE:
        others = rng.permutation([name for name in columns if name not in _BIOMARKERS])
        kept = set([*_BIOMARKERS, *others][:p])
        columns = {name: values for name, values in columns.items() if name in kept}
    for copy in range(2, 2 + (p - 1) // _ATLAS_SIZE):
        columns |= {f"{name}_{copy}": values for name, values in _atlas(rng, n).items()}
    names = list(columns)[:p]
    return pd.DataFrame(np.array([columns[name] for name in names]).T, columns=names, copy=False)


def _atlas(rng: np.random.Generator, n: int) -> dict[str, Floats]:
    head, disease, fluid = rng.standard_normal((3, n))
    columns = _cortical(rng, head, disease, fluid)
    for name, (typical, spread, *loadings) in (_PAIRED | _MIDLINE).items():
        shared = [*zip(loadings, (head, disease, fluid), strict=True), (0.8, rng.normal(size=n))]
        for side in ("Left-", "Right-") if name in _PAIRED else ("",):
            deviation = _mix(*shared, (0.6, rng.normal(size=n)))
            columns[side + name] = typical * np.exp(spread * deviation)
    for side in ("lh", "rh"):
        areas = [v for name, v in columns.items() if name[:2] == side and name.endswith("_area")]
        columns[f"{side}_WhiteSurfArea_area"] = sum(areas) * rng.normal(1.0, 0.01, n)
    columns["eTIV"] = 1.53e6 * np.exp(0.1 * _mix((1, head), (0.35, rng.normal(size=n))))
    return columns


def _cortical(
    rng: np.random.Generator, head: Floats, disease: Floats, fluid: Floats
) -> dict[str, Floats]:
    def draw() -> Floats:
        return rng.standard_normal(len(head))

    columns = {}
    thick, uneven = draw(), draw()
    for regions in _CORTEX.values():
        lobe_thick, lobe_area = draw(), draw()
        for region, (typical_area, typical_thickness, atrophy) in regions.items():
            # Small regions are measured less reliably.
            noise = 0.75 * (2000 / typical_area) ** 0.25
            thickness_factors = [(0.8, thick), (-1.2 * atrophy, disease), (-0.45, fluid)]
            thickness_factors += [(0.45, lobe_thick), (0.45, draw())]
            area_factors = [(0.9, head), (-0.1 * atrophy, disease), (0.35, lobe_area)]
            area_factors += [(0.45, draw())]
            spread_factors = [(0.5, uneven), (0.4 * atrophy, disease), (0.5, draw())]
            for side in ("lh", "rh"):
                deviation = _mix(*thickness_factors, (noise, draw()))
                thickness = typical_thickness * np.exp((0.06 + 0.06 * atrophy) * deviation)
                area = typical_area * np.exp(0.13 * _mix(*area_factors, (noise, draw())))
                spread = 0.25 * typical_thickness * np.exp(0.1 * _mix(*spread_factors, (1, draw())))
                columns[f"{side}_{region}_thickness"] = thickness
                columns[f"{side}_{region}_thicknessstd"] = spread
                columns[f"{side}_{region}_area"] = area
                columns[f"{side}_{region}_volume"] = 1.1 * area * thickness * np.exp(0.04 * draw())
    return columns


def _rates(rng: np.random.Generator, explained: Floats) -> Floats:
    """Each person's yearly decline in each score, but for what their ability adds."""
    own = _mix(
        (1, rng.standard_normal((len(explained), 1))), (0.7, rng.normal(size=explained.shape))
    )
    return _DECLINE - _BY_MEASURES * explained + _BY_CHANCE * own


def _abilities(rng: np.random.Generator, explained: Floats, visits: int, fanning: Floats) -> Floats:
    """(rows, scores) standard normal values, whose differences each row's `fanning` widens."""
    n, t = explained.shape
    shared = (_SHARED_NOISE**0.5, rng.standard_normal(n))
    best_rs, columns = [scale[-1] for scale in _SCORES.values()], []
    for k in range(t):
        r = best_rs[k % len(best_rs)] if explained[:, k].any() else 0
        noise = _mix(shared, (np.sqrt(1 - _SHARED_NOISE), rng.standard_normal(n)))
        ability = _mix((r, explained[:, k]), (np.sqrt(1 - r**2), noise)).repeat(visits)
        ability *= 1 + fanning
        if visits > 1:
            ability = _mix((1, ability), (_RETEST, rng.standard_normal(len(ability))))
        columns.append(ability)
    return np.column_stack(columns)


def _scores(abilities: Floats) -> pd.DataFrame:
    scales, columns = list(_SCORES.items()), {}
    for k, ability in enumerate(abilities.T):
        copy, position = divmod(k, len(scales))
        name, (mean, sd, top, _) = scales[position]
        columns[f"{name}_{copy + 1}" if copy else name] = (mean + sd * ability).clip(0, top).round()
    return pd.DataFrame(columns)
