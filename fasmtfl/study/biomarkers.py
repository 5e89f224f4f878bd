"""Which features a fitted model rests on, and which of them it owes to the graph."""

from dataclasses import dataclass
from functools import partial
from typing import Annotated, Any

import numpy as np
import pandas as pd
from sklearn.base import clone

from fasmtfl.core.arrays import Floats, Indices, Mask
from fasmtfl.core.estimator import ScoreRegressor
from fasmtfl.core.shared import Shared
from fasmtfl.core.stored import Key, Stored
from fasmtfl.fas.estimators import FASMTFL, FASMTFLCV
from fasmtfl.fas.params import NO_GRAPH_OR_RIDGE
from fasmtfl.study.data import Study


@dataclass(frozen=True)
class GraphAdditions(Stored, kind="graph_additions"):
    """The columns that the graph brought in, the neighbour that explains each, and their edges.

    Such a column has weight in the tuned FAS-MTFL model, but none in tuned plain MTFL, and none
    when only the graph term is switched off: a weaker lambda1 or the ridge term is not the graph.
    """

    columns: Annotated[Indices, Key("columns", "added", indexes="columns")]
    neighbours: Annotated[Indices, Key("neighbours", "added", indexes="columns")]
    edges: Annotated[Floats, Key("edges", "added")]


def graph_additions(estimator: ScoreRegressor, training: Study, shared: Shared) -> GraphAdditions:
    """For an estimator that was fitted on these prepared rows."""
    model = estimator.linear_part()
    found: list[tuple[int, int, float]] = []
    if isinstance(model, FASMTFLCV) and model.lambda2_ > 0:
        importance = np.linalg.norm(np.atleast_2d(model.standardized_coef_), axis=0)
        find = partial(_selected_without_graph, model, training, shared)
        in_plain = shared.get(("without graph", model.lambda1_, model.ridge_), find)
        graph = model.graph_
        for column in np.flatnonzero((importance > 0) & ~in_plain):
            span = slice(graph.indptr[column], graph.indptr[column + 1])
            neighbours, edges = graph.indices[span], graph.data[span]
            influence = np.abs(edges) * importance[neighbours]
            if influence.any():
                # A neighbour that earned its own place explains more than one brought in too.
                best = np.lexsort((influence, in_plain[neighbours] & (influence > 0)))[-1]
                found.append((int(column), neighbours[best], edges[best]))
    table = np.array(found).reshape(-1, 3)
    return GraphAdditions(table[:, 0].astype(np.intp), table[:, 1].astype(np.intp), table[:, 2])


def _selected_without_graph(model: FASMTFLCV, training: Study, shared: Shared) -> Mask:
    X, Y, covariates = training.X, training.Y, model.covariate_columns_
    tuned = clone(model).set_params(covariates=covariates, **NO_GRAPH_OR_RIDGE)
    switched_off = FASMTFL(
        model.lambda1_, 0, ridge=model.ridge_, covariates=covariates, standardize=model.standardize
    )
    tuned.fit_folds(X, Y, training.groups, shared)
    return np.any([tuned.coef_, switched_off.fit(X, Y).coef_], axis=(0, 1))


def score_columns(prefix: str, values: Floats, scores: list[str]) -> dict[str, Floats]:
    """A table column for each score's row of `values`."""
    return {f"{prefix}_{score}": row for score, row in zip(scores, values, strict=True)}


def rank_features(columns: dict[str, Any], covariates: Indices, by: list[str]) -> pd.DataFrame:
    """One row for each column of X that is not a covariate, the highest `by` first."""
    table = pd.DataFrame(columns).drop(index=covariates)
    return table.sort_values(by, ascending=False, kind="stable", ignore_index=True)
