"""Write the model files that every later release must open. All data is simulated.

Run `python tests/model_files/make.py` once for each new format version. The folder of a
released version is never written again.
"""

import json
import shutil
from pathlib import Path

import nibabel
import numpy as np
import pandas as pd
from sklearn.model_selection import KFold

import fasmtfl
from fasmtfl.analysis import fit_cohort
from fasmtfl.io.storage.model_file import FORMAT_VERSION

FOLDER = Path(__file__).parent / f"version_{FORMAT_VERSION}"
N_SUBJECTS, N_NEW = 40, 2
ATTRIBUTES = ("coef_", "standardized_coef_", "intercept_", "dual_coef_", "weights_", "pattern_")


def write_inputs(folder):
    rng = np.random.default_rng(0)
    ids = pd.Index([f"sub-{number:02}" for number in range(N_SUBJECTS)], name="participant_id")
    measures = rng.normal(3, 0.2, (N_SUBJECTS, 6)) + rng.normal(0, 0.3, (N_SUBJECTS, 1))
    table = pd.DataFrame(measures, ids, [f"lh_region{number}_area" for number in range(6)])
    table["memory"] = 8 * measures[:, 0] + rng.normal(size=N_SUBJECTS)
    table["naming"] = 5 * measures[:, 1] + rng.normal(size=N_SUBJECTS)
    table["sex"] = rng.choice(["F", "M"], N_SUBJECTS)
    table["icv"] = rng.normal(1.5, 0.05, N_SUBJECTS)
    table.round(3).to_csv(folder / "table.csv", lineterminator="\n")
    for id, row in zip(ids, measures, strict=True):
        values = np.resize(row, (4, 6, 2)) + rng.normal(0, 0.05, (4, 6, 2))
        image = nibabel.Nifti1Image(values.astype(np.float32), np.diag([-2, 2, 2, 1]))
        nibabel.save(image, folder / f"{id}.nii")


def models(table, images):
    shared = {"covariates": table.covariates}
    yield "fas", fasmtfl.FASMTFL(**shared), table
    yield "fas_cv", fasmtfl.FASMTFLCV(cv=KFold(3), **shared), table
    for kernel in ["linear", "rbf"]:
        yield f"rvm_{kernel}", fasmtfl.JointRVM(kernel=kernel, **shared), table
        yield f"ensemble_{kernel}", fasmtfl.JointRVMEnsemble(kernel=kernel, cv=2, **shared), table
        yield f"ridge_{kernel}", fasmtfl.KernelRidgeCV(kernel=kernel, **shared), table
    yield "rvm_pca", fasmtfl.JointRVM(n_components=2, **shared), table
    yield "rvm_pca_rbf", fasmtfl.JointRVM(kernel="rbf", n_components=2, **shared), table
    yield "blend", fasmtfl.BlendCV(cv=3, **shared), table
    for name in ["lasso", "covariates", "blend", "kernel_ridge"]:
        yield f"study_{name}", fasmtfl.StudyModel(name, cv=3, **shared), table
    fused = {"lambda1s": [12], "lambda2s": [40], "ridges": [0]}
    yield "study_fused", fasmtfl.StudyModel("fas", fas_params=fused, cv=3, **shared), table
    yield (
        "study_images",
        fasmtfl.StudyModel("fas", graph=images.graph, standardize=False, cv=3),
        images,
    )


def array_models(table):
    """Models of one score on arrays, with the rows to predict."""
    X, y = table.X.to_numpy(), table.Y["memory"].to_numpy()
    kernel = np.exp(-np.square(X[:, None] - X).sum(axis=2))
    yield "flat_precomputed", fasmtfl.JointRVM(kernel="precomputed").fit(kernel, y), kernel
    yield "flat_rvm", fasmtfl.JointRVM().fit(X, y), X
    yield "flat_ensemble", fasmtfl.JointRVMEnsemble(kernel="rbf", cv=2).fit(X, y), X
    yield "flat_blend", fasmtfl.BlendCV(cv=3).fit(X, y), X
    yield "flat_study", fasmtfl.StudyModel("ridge", cv=3).fit(X, y), X


def write_visits(folder):
    """The same people a year and two years on, at three sites."""
    table, rng = pd.read_csv(folder / "table.csv"), np.random.default_rng(1)
    table["site"] = np.resize(["north", "south", "east"], N_SUBJECTS)
    visits = pd.concat(table.assign(visit=f"m{months}") for months in (0, 12, 24))
    visits["memory"] -= np.repeat([0, 1, 2], N_SUBJECTS) * rng.uniform(0, 2, len(visits)).round(3)
    visits["dx"] = np.where(visits.memory < 22, "impaired", "normal")
    visits.to_csv(folder / "visits.csv", index=False, lineterminator="\n")


def describe(model, X):
    """All that a user can ask of a model, as lists."""
    found = {"predicted": model.predict(X)}
    found |= {name: getattr(model, name) for name in ATTRIBUTES if hasattr(model, name)}
    if isinstance(model, fasmtfl.JointRVM | fasmtfl.JointRVMEnsemble):
        found["std"] = model.predict(X, return_std=True)[1]
    if isinstance(model, fasmtfl.StudyModel):
        found["intervals"] = [model.predict_interval(X, level) for level in (None, 0.5)]
        if model.standardized_coef_ is not None:
            table = model.biomarkers().astype({"brought_in_by": object})
            found |= {f"biomarkers {name}": column.fillna(0) for name, column in table.items()}
    return {name: np.asarray(value).tolist() for name, value in found.items() if value is not None}


def main():
    shutil.rmtree(FOLDER, ignore_errors=True)
    FOLDER.mkdir()
    write_inputs(FOLDER)
    scores, targets, paths = FOLDER / "table.csv", "memory,naming", sorted(FOLDER.glob("*.nii"))
    table = fasmtfl.load_cohort(scores, targets=targets, covariates="sex", missing=-4)
    images = fasmtfl.load_cohort(paths, scores, targets=targets, voxel_size=4, smooth=3, icv="icv")
    expected = {}
    for name, model, cohort in models(table, images):
        model.fit(cohort.X, cohort.Y)
        fasmtfl.save_model(model, FOLDER / f"{name}.model", recipe=cohort.recipe)
        expected[name] = describe(model, cohort.X[:N_NEW])
    write_visits(FOLDER)
    course = fasmtfl.load_cohort(FOLDER / "visits.csv", targets="memory,dx", horizons=[12, 24])
    model = fit_cohort(course, "ridge", harmonize=True, inner_cv=3)
    fasmtfl.save_model(model, FOLDER / "study_prognosis.model")
    expected["study_prognosis"] = describe(model, course.X[:N_NEW])
    for name, model, X in array_models(table):
        fasmtfl.save_model(model, FOLDER / f"{name}.model")
        expected[name] = describe(model, X[:N_NEW]) | {"X": X[:N_NEW].tolist()}
    (FOLDER / "expected.json").write_text(json.dumps(expected) + "\n")
    for path in paths[N_NEW:]:
        path.unlink()


if __name__ == "__main__":
    main()
