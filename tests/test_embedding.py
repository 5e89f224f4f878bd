"""Every estimator inside other people's code."""

import _thread
import ast
import pickle
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from importlib import import_module
from pathlib import Path

import nibabel
import numpy as np
import pytest
from fas_reference import make_data
from joblib import parallel_config
from nilearn.maskers import NiftiMasker
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV, cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from threadpoolctl import threadpool_info, threadpool_limits

import fasmtfl
from fasmtfl import (
    FASMTFL,
    FASMTFLCV,
    BlendCV,
    JointRVM,
    JointRVMEnsemble,
    KernelRidgeCV,
    StudyModel,
)
from fasmtfl.core import parallel

KERNEL_MODELS = [
    kind(kernel=kernel, **options)
    for kind, options in [(JointRVM, {}), (JointRVMEnsemble, {"cv": 3}), (KernelRidgeCV, {"cv": 3})]
    for kernel in ("linear", "rbf")
]
MODELS = [FASMTFL(), FASMTFLCV(cv=3), BlendCV(cv=3), StudyModel("mtfl", cv=3), *KERNEL_MODELS]
each_model = pytest.mark.parametrize("model", MODELS, ids=repr)


def cohort(n=45, p=60):
    """Whole-number features, which every numeric type holds exactly."""
    X, Y = make_data(n, p, missing=0.1)
    return np.round(8 * X), Y


@each_model
def test_pipelines_searches_and_pickle(model):
    X, Y = cohort(90, 12)
    pipeline = make_pipeline(StandardScaler(), clone(model))
    grid = {f"{pipeline.steps[1][0]}__standardize": [False, True]}
    search = GridSearchCV(pipeline, grid, cv=2).fit(X, Y)
    assert search.best_score_ > 0.2
    assert_array_equal(pickle.loads(pickle.dumps(search)).predict(X), search.predict(X))
    assert cross_val_predict(model, X, Y, cv=2).shape == Y.shape


@pytest.mark.filterwarnings("ignore:boolean values for 'standardize'")
@each_model
def test_after_a_nilearn_masker(model):
    X, Y = cohort(p=27)
    images = [nibabel.Nifti1Image(row.reshape(3, 3, 3), np.eye(4)) for row in X]
    mask = nibabel.Nifti1Image(np.ones((3, 3, 3), np.int8), np.eye(4))
    masker = NiftiMasker(mask, standardize=None)
    predicted = make_pipeline(masker, clone(model)).fit(images, Y).predict(images)
    assert_allclose(predicted, clone(model).fit(X, Y).predict(X), atol=1e-6)


@each_model
def test_type_order_and_write_protection_change_nothing(model, tmp_path):
    X, Y = cohort()
    expected = clone(model).fit(X, Y).predict(X)
    np.save(tmp_path / "X.npy", X)
    variants = [
        X.astype(np.float32),
        X.astype(np.int16),
        X.astype(">f8"),
        np.asfortranarray(X),
        np.repeat(X, 2, axis=1)[:, ::2],
        X[::-1, ::-1].copy()[::-1, ::-1],
        np.load(tmp_path / "X.npy", mmap_mode="r"),
    ]
    Y = np.asfortranarray(Y)
    Y.flags.writeable = False
    for variant in variants:
        variant.flags.writeable = False
        assert_allclose(clone(model).fit(variant, Y).predict(variant), expected, atol=1e-8)


@each_model
def test_threads_and_n_jobs_change_nothing(model):
    X, Y = cohort(24, 8200 if model in KERNEL_MODELS else 60)
    with threadpool_limits(2):
        found = threadpool_info()
        expected = clone(model).fit(X, Y).predict(X)
        if "n_jobs" in model.get_params():
            model = clone(model).set_params(n_jobs=2)
        with ThreadPoolExecutor(3) as pool:
            for predicted in pool.map(lambda _: clone(model).fit(X, Y).predict(X), range(3)):
                assert_array_equal(predicted, expected)
        assert threadpool_info() == found


@each_model
def test_worker_processes_change_nothing(model):
    X, Y = cohort()
    expected = cross_val_predict(model, X, Y, cv=2)
    assert_allclose(cross_val_predict(model, X, Y, cv=2, n_jobs=2), expected, atol=1e-10)
    if "n_jobs" in model.get_params():
        with parallel_config("loky"):
            inside = cross_val_predict(clone(model).set_params(n_jobs=2), X, Y, cv=2)
        assert_array_equal(inside, expected)


@pytest.mark.parametrize(
    "model",
    [
        FASMTFL(1e-3, 1e3, penalty="laplacian", threshold=0, tol=0, max_iter=10**9),
        FASMTFLCV(tol=0, max_iter=10**9, n_jobs=2),
        BlendCV(),
        JointRVM(kernel="rbf", noise="evidence"),
        JointRVMEnsemble(n_jobs=2),
        KernelRidgeCV(kernel="rbf"),
    ],
    ids=repr,
)
def test_ctrl_c_stops_a_fit(model):
    X, Y = cohort(2000, 600)
    timer = threading.Timer(0.2, _thread.interrupt_main)
    timer.start()
    try:
        with pytest.raises(KeyboardInterrupt):
            model.fit(X, Y)
    finally:
        timer.cancel()
    assert not hasattr(model, "intercept_")


def test_a_blas_that_cannot_be_limited_changes_no_result(monkeypatch):
    """threadpoolctl lists no pool for Apple's Accelerate."""
    cohort = fasmtfl.make_cohort(60, 12, 2)
    expected = fasmtfl.FASMTFLCV().fit(cohort.X, cohort.Y).coef_
    monkeypatch.setattr(parallel, "_blas_pools", lambda per_thread: [])
    np.testing.assert_allclose(fasmtfl.FASMTFLCV(n_jobs=2).fit(cohort.X, cohort.Y).coef_, expected)


def test_blas_is_restored_when_another_thread_leaves_last():
    def counts():
        return {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}

    guard = parallel.single_threaded_blas
    with threadpool_limits(2), ThreadPoolExecutor(1) as other:
        found = counts()
        with guard:
            other.submit(lambda: guard.__enter__()).result()
        assert 1 in other.submit(counts).result()
        other.submit(lambda: guard.__exit__()).result()
        assert counts() == found


def test_a_failed_task_stops_the_threads_beside_it():
    started, stopped = threading.Event(), threading.Event()

    def task(fails):
        if fails:
            started.wait(30)
            raise ValueError("failed")
        started.set()
        try:
            for _ in range(3000):
                parallel.checkpoint()
                time.sleep(0.01)
        except KeyboardInterrupt:
            stopped.set()

    with pytest.raises(ValueError, match="failed"):
        parallel.run_tasks(task, [True, False], n_jobs=2)
    assert stopped.wait(30)


def test_importing_is_silent_and_loads_no_extra():
    program = """
import logging, os, sys, warnings
import numpy, pandas, sklearn.linear_model, threadpoolctl

def state():
    pools = [pool["num_threads"] for pool in threadpoolctl.threadpool_info()]
    random = numpy.random.get_state()[1].tolist()
    handlers = [*logging.root.handlers]
    return [*warnings.filters], dict(os.environ), numpy.geterr(), random, pools, handlers

before = state()
import fasmtfl
for name in "FASMTFLCV JointRVMEnsemble BlendCV evaluate load_cohort save_model metrics".split():
    getattr(fasmtfl, name)
assert state() == before
assert not {"matplotlib", "nibabel", "nilearn", "distributed", "dask"} & set(sys.modules)
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert (done.returncode, done.stdout, done.stderr) == (0, "", "")


def test_type_checkers_see_every_public_name():
    source = ast.parse(Path(fasmtfl.__file__).read_text("utf-8"))
    typed = next(node for node in source.body if isinstance(node, ast.If))
    homes = {alias.asname: node.module for node in typed.body for alias in node.names}
    assert homes.keys() == {*fasmtfl.__all__, "analysis", "metrics"}
    for name, module in homes.items():
        assert getattr(fasmtfl, name) is getattr(import_module(module), name)
