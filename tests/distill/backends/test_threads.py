"""Thread counts, as each library reports them while the work runs and afterwards."""

import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from scipy.linalg import lapack
from sklearn.gaussian_process import GaussianProcessRegressor
from threadpoolctl import ThreadpoolController

import distill
from distill.backends import threads
from distill.backends.threads import limit_threads, threads_for
from tests import oracle
from tests.service.samples import quietly

USERS = 3
X = np.linspace(0, 3, 4)[:, None]


@pytest.fixture
def counts(monkeypatch):
    """The user has set three threads. This gives the distinct counts that are now in force."""
    everything = ThreadpoolController()
    blas = everything.select(user_api="blas")

    def set_all(count):
        torch.set_num_threads(count)
        with everything.select(filepath=[]).limit():  # Which lets other threads set them too.
            blas.limit(limits=count)

    monkeypatch.setenv("OMP_NUM_THREADS", "8")
    set_all(USERS)
    yield lambda: {torch.get_num_threads(), *(pool["num_threads"] for pool in blas.info())}
    set_all(1)


@pytest.fixture
def at_factorisations(counts, monkeypatch):
    """The counts in force at every Cholesky factorisation, by the matrix's number of rows."""
    seen, factorise = {}, lapack.dpotrf

    def watched(matrix, **options):
        seen.setdefault(len(matrix), set()).update(counts())
        return factorise(matrix, **options)

    monkeypatch.setattr(lapack, "dpotrf", watched)
    return seen


def test_each_step_of_a_small_loop_runs_on_one_thread(counts, at_factorisations):
    def on_one_thread(step, *arguments, **options):
        at_factorisations.clear()
        result = quietly(step, *arguments, **options)
        assert set().union(*at_factorisations.values()) == {1}
        assert counts() == {USERS}
        return result

    def progress(step):
        assert step.stage == "done" or counts() == {1}

    data = distill.Dataset(X, np.sin(X[:, 0]))
    model = on_one_thread(distill.train, data, kernel="rbf", effort="fast", progress=progress)
    model = model.observe([0.5], np.sin(0.5))
    model = on_one_thread(model.observe, [1.5], np.sin(1.5))
    on_one_thread(model.predict, [0.2])
    on_one_thread(model.suggest, minimize="y0", count=2)
    on_one_thread(model.redistill, refit=True, progress=progress)
    on_one_thread(distill.from_sklearn, GaussianProcessRegressor(optimizer=None).fit(X, X[:, 0]))


def test_a_large_teacher_keeps_its_threads(counts, at_factorisations, monkeypatch):
    monkeypatch.setattr(threads, "ROWS_PER_THREAD", 10)
    distill.train(oracle.spec_for({"type": "rbf"}, rows=25))
    assert at_factorisations[25] == {2}
    assert counts() == {USERS}


@pytest.mark.parametrize(
    ("rows", "allowed", "expected"), [(999, 8, 1), (1_000, 8, 2), (10**4, 8, USERS), (10**4, 2, 2)]
)
def test_threads_grow_with_the_rows_up_to_what_the_user_allows(
    counts, monkeypatch, rows, allowed, expected
):
    monkeypatch.setenv("OMP_NUM_THREADS", str(allowed))
    with limit_threads(1):
        with threads_for(rows):
            assert counts() == {expected}
        assert counts() == {1}


def test_the_counts_are_restored_after_an_error(counts):
    with pytest.raises(ZeroDivisionError):
        distill.train(oracle.ONE_POINT, progress=lambda step: 1 / 0)
    assert counts() == {USERS}


def test_calls_that_overlap_keep_the_limit_and_restore_the_users_counts(counts):
    first_in, second_in, first_out = (threading.Event() for _ in range(3))

    def first():
        with limit_threads(1):
            first_in.set()
            assert second_in.wait(60)
        first_out.set()

    def second():
        assert first_in.wait(60)
        with limit_threads(1):
            second_in.set()
            assert first_out.wait(60)
            during = counts()
        return during, counts()

    with ThreadPoolExecutor(2) as pool:
        results = [pool.submit(first), pool.submit(second)]
        assert [one.result() for one in results] == [None, ({1}, {USERS})]
    with ThreadPoolExecutor(1) as later:
        assert counts() == later.submit(counts).result() == {USERS}


def test_a_blas_that_the_program_has_not_yet_loaded_is_limited_too():
    script = """
import sys
from threadpoolctl import threadpool_info
from distill.backends.threads import limit_threads
with limit_threads(1):
    import scipy.linalg, scipy.optimize, scipy.spatial
    print({pool["num_threads"] for pool in threadpool_info()}, "torch" in sys.modules)
"""
    env = os.environ | {"OMP_NUM_THREADS": "2", "OPENBLAS_NUM_THREADS": "2"}
    printed = subprocess.check_output([sys.executable, "-c", script], env=env, text=True)
    assert printed == "{1} False\n"
