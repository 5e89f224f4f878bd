"""pytest-benchmark timings of FAS-MTFL's kernels and whole fits."""

import pytest

from bench.cohorts import TABLE_COHORTS, table_cohort
from bench.kernels import kernel_calls
from fasmtfl import FASMTFL, FASMTFLCV, fas_path

KERNELS = kernel_calls()
MODELS = {
    "mtfl": FASMTFL(lambda2=0),
    "fused": FASMTFL(),
    "laplacian": FASMTFL(penalty="laplacian"),
    "mtfl-cv": FASMTFLCV(30, [0], [0]),
    "default-cv": FASMTFLCV(),
}


@pytest.fixture(scope="module", params=TABLE_COHORTS)
def data(request):
    return table_cohort(request.param, complete=True)[:2]


@pytest.mark.parametrize("name", KERNELS)
def test_kernel(benchmark, name):
    benchmark(KERNELS[name][0])


@pytest.mark.parametrize("name", MODELS)
def test_fit(benchmark, data, name):
    assert benchmark(MODELS[name].fit, *data).converged_


def test_path(benchmark, data):
    assert benchmark(fas_path, *data).dual_gaps.max() <= 1e-6
