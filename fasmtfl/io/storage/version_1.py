"""The migration from format version 1, which held each estimator's attributes by name."""

from typing import Any

import numpy as np

from fasmtfl.core.arrays import Floats
from fasmtfl.core.training import covariate_columns
from fasmtfl.io.storage.schema import Record

Fields = dict[str, Any]

_SPARSE = ("lambda1", "lambda2", "ridge", "lambda_max", "dual_gap", "n_iter", "graph")
# By kind, the attributes that only lose their trailing underscore.
_KEPT = {
    "FASMTFL": _SPARSE,
    "FASMTFLCV": (*_SPARSE, "cv_results"),
    "SeparateLassoCV": ("lambda1",),
    "CovariateRegression": (),
    "KernelRidgeCV": ("alpha", "cv_results", "gamma"),
    "JointRVMEnsemble": (
        *("pattern", "selection_frequency", "n_selected", "error_std", "cv_results", "n_iter"),
    ),
    "JointRVM": (
        *("relevance", "noise_variance", "log_evidence", "prior_variance", "n_components"),
        *("gamma", "n_iter"),
    ),
    "BlendCV": ("weights",),
    "StudyModel": (),
}


def migrate_model(old: Record) -> Record:
    """An estimator's record in version 2."""
    fitted, parameters = old.fields, old.parameters or {}
    if old.kind not in _KEPT:
        raise ValueError(f"this version of fasmtfl has no {old.kind[:60]!r}")
    names, n_columns = fitted.get("feature_names_in_"), fitted["n_features_in_"]
    fields = {
        "n_columns": n_columns,
        "n_scores": fitted["n_scores_"],
        "flat": fitted["flat_scores_"],
        "score_names": fitted["score_names_"],
        "covariates": covariate_columns(parameters["covariates"], names, n_columns),
        "converged": bool(fitted.get("converged_", True)),
    }
    if names is not None:
        fields["column_names"] = names
    fields |= {key: fitted[f"{key}_"] for key in _KEPT[old.kind] if f"{key}_" in fitted}
    if old.kind == "StudyModel":
        fields |= _study_model(fitted)
    elif old.kind == "BlendCV":
        fields |= _blend(fitted)
    else:
        fields |= _function_regressor(fitted)
    if "graph" in fields:
        # Its graph was whole, and a refit with the same parameters must give that one again.
        fields["graph_thinned"], parameters = False, parameters | {"thin": False}
    if old.kind == "JointRVM":
        fields |= _variances(fitted)
    return Record(old.kind, fields, parameters)


def migrate_recipe(old: Record) -> Record:
    """One record served tables and images, with the fields of both."""
    fields: Fields = old.fields | {"id_pattern": None, "recode": [], "is_version_1": True}
    fields |= {"site": None, "diagnoses": {}, "horizons": [], "time": None}
    features, images, grid = (fields.pop(name) for name in ("features", "images", "grid"))
    if grid is None:
        fields |= {"icv": None, "divided": []}
        return Record("table_recipe", fields | {"features": features})
    return Record("image_recipe", fields | {"images": images, "grid": Record("grid", grid.fields)})


def _record(kind: str, **fields: Any) -> Record:
    return Record(kind, fields)


def _function(coef: Floats, intercept: Floats, expansion: Record | None = None) -> Record:
    linear = _record("linear", coef=np.atleast_2d(coef), intercept=np.atleast_1d(intercept))
    return _record("function", linear=linear, expansion=expansion)


def _scaling(fitted: Fields, name: str) -> Record:
    columns = fitted[name]
    mean, factor = fitted["column_mean_"][columns], 1 / fitted["column_scale_"][columns]
    return _record("scaling", columns=columns, mean=mean, factor=factor)


def _single_term(vectors: Floats, dual: Floats, gamma: float) -> Fields:
    return {
        "vectors": vectors,
        "dual": np.atleast_2d(dual)[None],
        "gammas": np.array([gamma], dtype=np.float64),
        "masks": np.ones((1, vectors.shape[1]), dtype=bool),
    }


def _function_regressor(fitted: Fields) -> Fields:
    if "coef_" in fitted:
        weights = np.atleast_2d(fitted["standardized_coef_"])
        function = _function(fitted["coef_"], fitted["intercept_"])
        return {"function": function, "standardized_coef": weights}
    coef, expansion = np.zeros((fitted["n_scores_"], fitted["n_features_in_"])), None
    coef[:, fitted["covariate_columns_"]] = fitted["covariate_coef_"]
    vectors = fitted.get("relevance_vectors_", fitted.get("training_vectors_"))
    if vectors is None:
        coef[:, fitted["relevance_"]] = fitted["dual_coef_"]
    else:
        if "member_gammas_" in fitted:
            terms = {"vectors": vectors, "dual": fitted["dual_coef_"]}
            terms |= {"gammas": fitted["member_gammas_"], "masks": fitted["member_features_"]}
        else:
            terms = _single_term(vectors, fitted["dual_coef_"], fitted["scaled_gamma_"])
        scaling = _scaling(fitted, "feature_columns_")
        expansion = _record("rbf", scaling=scaling, axes=fitted.get("components_"), **terms)
    return {"function": _function(coef, fitted["intercept_"], expansion), "standardized_coef": None}


def _variances(fitted: Fields) -> Fields:
    covariates = _scaling(fitted, "covariate_columns_")
    design = _record(
        "design_variance", covariates=covariates, covariance=fitted["design_covariance_"]
    )
    if "coef_" in fitted:
        features = _scaling(fitted, "feature_columns_")
        kernel = _record("weight_variance", features=features, variance=fitted["weight_variance_"])
    else:
        columns = fitted["relevance_"][: 0 if "relevance_vectors_" in fitted else None]
        kernel = _record("basis_variance", roots=fitted["posterior_root_"], columns=columns)
    return {"design_variance": design, "kernel_variance": kernel}


def _blend(fitted: Fields) -> Fields:
    columns, quantiles = fitted["feature_columns_"], fitted["quantiles_"]
    return {
        "part_names": fitted["components_"],
        "parts": [_blend_part(part) for part in fitted["parts_"]],
        "reads_ranks": np.array([part["ranked"] for part in fitted["parts_"]], dtype=bool),
        "ranking": _record("ranking", columns=columns, quantiles=quantiles),
        "linear": migrate_model(fitted["linear_"]),
        "metric": None,
        "limits": None,
        "standardized_coef": np.atleast_2d(fitted["linear_"].fields["standardized_coef_"]),
    }


def _blend_part(part: Fields) -> Record:
    expansion = None
    if (rbf := part["rbf"]) is not None:
        scaling = _record("scaling", columns=rbf["columns"], mean=rbf["mean"], factor=rbf["factor"])
        term = _single_term((rbf["vectors"] - rbf["mean"]) * rbf["factor"], rbf["dual"], 1)
        expansion = _record("rbf", scaling=scaling, axes=None, **term)
    return _function(part["coef"], part["intercept"], expansion)


def _study_model(fitted: Fields) -> Fields:
    estimator, calibration = migrate_model(fitted["estimator_"]), None
    if len(levels := fitted["interval_levels_"]):
        calibration = _record("constant_widths", levels=levels, widths=fitted["interval_widths_"])
    preparation = _record(
        "preparation", steps=[_record("imputation", means=fitted["fill_values_"])]
    )
    return {
        "pipeline": _record(
            "pipeline",
            preparation=preparation,
            curves=None,
            estimator=estimator,
            calibration=calibration,
            sites=None,
        ),
        "profile": None,
        "graph_additions": _record(
            "graph_additions",
            columns=fitted["added_"],
            neighbours=fitted["added_by_"],
            edges=fitted["added_edges_"],
        ),
        "converged": estimator.fields["converged"],
    }
