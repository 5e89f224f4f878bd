"""The parameters of FAS-MTFL that users can pass through an analysis or a blend."""

from collections.abc import Mapping
from typing import Any

from fasmtfl.core.checks import check_choice

NO_GRAPH_OR_RIDGE: dict[str, Any] = {"lambda2s": [0], "ridges": [0]}  # plain MTFL
GRAPH_PARAMS = ("penalty", "threshold", "weighted", "thin")
PATH_PARAMS = ("lambda1s", "eps", "max_iter")  # all that plain MTFL has
FAS_PARAMS = (*PATH_PARAMS, "lambda2s", "ridges", *GRAPH_PARAMS)


def check_fas_params(fas_params: Any) -> dict[str, Any]:
    """The parameters of `FASMTFLCV` that an analysis does not set itself."""
    if fas_params is None:
        return {}
    if not isinstance(fas_params, Mapping):
        raise ValueError(f"fas_params must be a dict, got {fas_params!r}.")
    for name in fas_params:
        check_choice("Each key of fas_params", name, FAS_PARAMS)
    return dict(fas_params)
