"""Maps as clusters with atlas names, and the overlap of lesions."""

import re
from dataclasses import replace
from fnmatch import fnmatchcase
from pathlib import Path
from types import SimpleNamespace

import nibabel
import numpy as np
import pandas as pd
import pytest
from nilearn.image import resample_to_img
from nilearn.reporting import get_clusters_table

from fasmtfl import analyze, load_atlas, load_cohort
from fasmtfl.cli import main
from fasmtfl.io.images.atlas import Atlas
from fasmtfl.io.lesions import are_lesions
from fasmtfl.io.recipe import VoxelGrid
from fasmtfl.report.clusters import find_clusters
from fasmtfl.report.folder import RESULT_FILES
from fasmtfl.report.maps import voxel_maps

# Stored from right to left, so that a mirrored result would be noticed.
AFFINE = np.array([[-4.0, 0, 0, 18], [0, 4, 0, -20], [0, 0, 4, -8], [0, 0, 0, 1]])
SHAPE = (10, 8, 6)
GRID = VoxelGrid(np.ones(SHAPE, dtype=bool), AFFINE)
STUDY = "sub-*.nii --scores scores.csv --targets 記憶 --covariates age --jobs 1 --inner-folds 2"


def clusters_of(volume, grid=GRID, **options):
    weights = volume[grid.mask][None]
    fit = SimpleNamespace(estimator_=None, standardized_coef_=weights, score_names_=["a"])
    return find_clusters(fit, grid, **options)


def test_clusters_agree_with_nilearn():
    rng = np.random.default_rng(0)
    mask = rng.random(SHAPE) < 0.4
    volume = rng.normal(size=SHAPE) * mask
    found = clusters_of(volume, VoxelGrid(mask, AFFINE))
    image, threshold = nibabel.Nifti1Image(volume, AFFINE), 0.2 * np.abs(volume).max()
    table = get_clusters_table(image, threshold, two_sided=True)
    table = table[table["Cluster Size (mm3)"] != ""].sort_values("Peak Stat")
    expected = table[["X", "Y", "Z", "Peak Stat", "Cluster Size (mm3)"]].astype(float)
    found = found.sort_values("peak_weight")
    assert found.voxels.max() > 3
    np.testing.assert_allclose(
        found[["x", "y", "z", "peak_weight", "volume_mm3"]], expected, atol=1
    )
    np.testing.assert_allclose(found.peak_weight, expected["Peak Stat"], rtol=1e-6)
    assert ((found.sign == "positive") == (found.peak_weight > 0)).all()


def test_a_spike_does_not_hide_a_broad_cluster():
    volume, stable = np.zeros(SHAPE), np.zeros(SHAPE, dtype=bool)
    volume[:4, :4, :4], volume[8, 6, 4] = -1, 20
    stable[0] = True
    found = clusters_of(volume, stable=stable.ravel())
    assert found[["sign", "voxels", "stable_share"]].to_numpy().tolist() == [
        ["negative", 64, 0.25],
        ["positive", 1, 0],
    ]
    assert clusters_of(0 * volume).empty


def test_voxels_take_the_labels_that_nilearn_resamples():
    labels = np.random.default_rng(0).integers(0, 5, (32, 40, 30)).astype(np.int32)
    affine = np.array([[1.0, 0, 0, -19.2], [0, 1, 0, -25], [0, 0, 1, -12], [0, 0, 0, 1]])
    source, target = (
        nibabel.Nifti1Image(labels, affine),
        nibabel.Nifti1Image(np.ones(SHAPE), AFFINE),
    )
    expected = resample_to_img(source, target, "nearest", force_resample=True, copy_header=True)
    names = np.array(["unlabelled", "one", "two", "label 3", "label 4"])
    atlas = Atlas("atlas", {1: "one", 2: "two", 3: "3"}, {}, labels, affine)
    assert (atlas.name_voxels(GRID) == names[expected.get_fdata().astype(int).ravel()]).all()
    with pytest.raises(ValueError, match="same space"):
        atlas.name_voxels(VoxelGrid(GRID.mask, AFFINE + np.eye(4, k=3) * 500))
    with pytest.raises(ValueError, match="on a surface"):
        Atlas("lh.aparc.annot", {}, {}).name_voxels(GRID)


def test_a_cluster_lists_its_regions_by_share():
    volume, labels = np.zeros(SHAPE), np.zeros(SHAPE, np.int32)
    volume[:, :4, 0], volume[0, 0, 0] = 1, 2
    labels[:1], labels[1:4], labels[9, 0, 0] = 1, 2, 3
    atlas = Atlas("atlas", {1: "edge", 2: "middle", 3: "speck"}, {}, labels, AFFINE)
    found = clusters_of(volume, atlas=atlas).iloc[0]
    assert found.peak_region == "edge"
    assert found.regions == "middle 30%; edge 10%; unlabelled 57%"


@pytest.mark.parametrize(
    ("row", "expected"),
    [
        ([0, 0, 0.5], True),
        ([0, 0, 1, np.nan, np.nan], True),
        ([0, 0, 0, 1, -1], False),
        ([0, 1, 2], False),
        ([0, 0, np.nan], False),
    ],
)
def test_lesions_are_mostly_zero_and_never_negative(row, expected):
    assert are_lesions(np.array([row] * 20, dtype=np.float32)) is expected


@pytest.fixture
def lesions(tmp_path, monkeypatch):
    """Half of the subjects have a lesion on the left that lowers their score, and all another."""
    monkeypatch.chdir(tmp_path)
    rng = np.random.default_rng(0)
    masks = np.zeros((40, *SHAPE), np.uint8)
    masks[::2, 7:9, 2:4, 2:4] = 1
    for number, mask in enumerate(masks):
        x, y, z = rng.integers(0, 4, 3)
        mask[x : x + 2, y : y + 2, z : z + 2] = 1
        nibabel.Nifti1Image(mask, AFFINE).to_filename(f"sub-{number}.nii")
    scores = {"記憶": rng.normal(size=40) - 5.0 * masks[:, 7, 2, 2], "age": rng.normal(size=40)}
    pd.DataFrame(scores, [f"sub-{n}" for n in range(40)]).to_csv("scores.csv", index_label="id")
    labels = np.ones(SHAPE, np.int16)
    labels[5:] = 2
    nibabel.Nifti1Image(labels, AFFINE).to_filename("atlas.nii")
    Path("names.txt").write_text("1 Right\n2 =<b>Left\n")
    return masks


def test_lesion_maps_give_named_clusters_and_their_overlap(lesions, capsys):
    options = "--models ridge --folds 2 --stability 4 --atlas atlas.nii --atlas-names names.txt"
    assert main(f"evaluate {STUDY} {options} --out results".split()) == 0
    top = pd.read_csv("results/clusters.csv").iloc[0]
    assert (top.sign, top.voxels, top.volume_mm3) == ("negative", 8, 512)
    assert (top.x < 0, top.regions, top.model) == (True, "'=<b>Left 100%", "ridge")
    page = Path("results/report.html").read_text("utf-8")
    assert "=&lt;b&gt;Left 100%" in page
    overlap = nibabel.load("results/map-overlap.nii.gz")
    np.testing.assert_array_equal(overlap.get_fdata(), lesions.sum(axis=0))
    files = {file.name for file in Path("results").iterdir()}
    assert {"figure-brain-overlap.pdf", "figure-brain-weights_記憶.pdf"} <= files
    assert sum(name.endswith(".pdf") for name in files) == page.count("<img")
    assert all(any(fnmatchcase(name, pattern) for pattern in RESULT_FILES) for name in files)
    assert main(f"fit {STUDY} --model ridge --out model".split()) == 0
    assert re.search(r"maps of ridge\n.*\n記憶 +1 +negative +8 ", capsys.readouterr().out)


def test_names_for_images_need_their_label_image(lesions, capsys):
    assert main(f"evaluate {STUDY} --atlas-names names.txt --out results".split()) == 1
    assert "need a label image" in capsys.readouterr().err
    assert load_atlas("atlas.nii").name_voxels(GRID)[0] == "label 1"


def test_the_overlap_counts_people_and_not_the_spread_of_smoothing(lesions):
    cohort = load_cohort("sub-*.nii", "scores.csv", targets="記憶", mask="atlas.nii", smooth=3)
    analysis = analyze(cohort, models=["covariates"], cv=2)
    overlap = list(voxel_maps(analysis))[-1].values
    np.testing.assert_array_equal(overlap, lesions.sum(axis=0).ravel())
    one_person = replace(analysis, cohort=replace(cohort, people=np.full(40, "a")))
    overlap = list(voxel_maps(one_person))[-1].values
    np.testing.assert_array_equal(overlap, lesions.any(axis=0).ravel())
    other_images = replace(analysis, cohort=replace(cohort, X=cohort.X + 1))
    assert "overlap" not in [found.kind for found in voxel_maps(other_images)]
