"""Threads, forks, signals and the environment."""

import gc
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from threading import Event, get_ident

import numpy as np
import psutil
import pytest
from joblib import Parallel, delayed, parallel_config
from threadpoolctl import threadpool_info, threadpool_limits

import gramian
from gramian._core import engine, get_supported_isas
from gramian._utils import linalg as _linalg
from gramian._utils.parallel import map_threads
from tests.helpers import make_composite_kernel, make_sinusoid_data, run_python

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="needs fork or CPU affinity")


@linux_only
def test_forked_child_does_not_deadlock():
    run_python("""
        import multiprocessing, numpy as np, gramian
        X = np.random.default_rng(0).normal(size=(1500, 4))
        total = gramian.kernels.RBF()(X).sum()
        with multiprocessing.get_context("fork").Pool(1) as pool:
            assert pool.apply_async(gramian.kernels.RBF(), [X]).get(30).sum() == total
    """)


def test_python_threads_and_joblib_workers(rng):
    kernel, inputs = make_composite_kernel(), rng.normal(size=(6, 500, 3))
    expected = [kernel(X) for X in inputs]
    with ThreadPoolExecutor(4) as pool:
        assert np.array_equal(list(pool.map(kernel, inputs)), expected)
    assert np.array_equal(Parallel(2)(map(delayed(kernel), inputs)), expected)


def test_concurrent_fits_restore_thread_pools(rng):
    def fit_surrogate(n):
        gramian.SurrogateRegressor(make_composite_kernel(), n_neighbors=10, solver="vecchia").fit(
            X[:n], y[:n]
        )

    (X, y), before = make_sinusoid_data(rng, 3000), threadpool_info()
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(fit_surrogate, [500, 3000, 1000, 2000]))
    assert threadpool_info() == before


@pytest.mark.parametrize(
    "statement",
    ["gramian.kernels.RBF().matmul(X, None, y)", "gramian.SurrogateRegressor().fit(X, y)"],
)
def test_keyboard_interrupt_latency(statement):
    """Both statements take minutes. The delay is in CPU time, to be independent of system load."""
    delay = run_python(f"""
        import signal, threading, time, numpy as np, gramian
        X = np.random.default_rng(0).normal(size=(2_000_000, 8))
        y = np.sin(X).sum(axis=1)
        signal.signal(signal.SIGINT, signal.default_int_handler)

        def interrupt():
            global sent
            sent = time.process_time()
            signal.raise_signal(signal.SIGINT)

        threading.Timer(1.5, interrupt).start()
        try:
            {statement}
        except KeyboardInterrupt:
            print((time.process_time() - sent) / gramian._core.engine.get_max_threads())
    """)
    assert float(delay) < 2


def test_import_side_effects():
    run_python("""
        import os, sys, sklearn.gaussian_process
        before, finders = dict(os.environ), list(sys.meta_path)
        import gramian
        assert os.environ == before
        assert not {"skopt", "gpry", "matplotlib", "dask"} & sys.modules.keys()
        assert sys.float_info.min / 2 > 0, "denormals are flushed to zero"
        (added,) = [finder for finder in sys.meta_path if finder not in finders]
        assert type(added).__name__ == "IntegrationFinder"
        assert added.find_spec("json", None) is None
        assert added.find_spec("gpry", None) is None
    """)


def test_thread_count_above_blas_maximum():
    run_python(
        """
        import numpy as np, gramian
        X = np.random.default_rng(0).uniform(size=(12_000, 3))
        model = gramian.SurrogateRegressor(nu=0.5, n_neighbors=100, optimize=False)
        mean, std = model.fit(X, X[:, 0]).predict(X, return_std=True)
        assert np.abs(mean - X[:, 0]).max() < 0.1 and np.isfinite(std).all()
        """,
        env=os.environ | {"OMP_NUM_THREADS": "256"},
    )


@linux_only
@pytest.mark.parametrize("binding", [{"OMP_PROC_BIND": "true"}, {"OMP_PLACES": "threads"}], ids=str)
def test_thread_binding_preserves_cpu_count(binding):
    code = """
        import os, sklearn.gaussian_process, gramian
        from gramian._utils.parallel import map_threads
        threads = gramian._core.engine.get_max_threads()
        print(threads, min(map_threads(lambda _: len(os.sched_getaffinity(0)), range(8))))
    """
    assert run_python(code, env=os.environ | binding) == run_python(code)


def test_no_oversubscription_under_concurrent_thread_limit():
    def get_blas_thread_count(_):
        pools = [pool for pool in threadpool_info() if pool["user_api"] == "blas"]
        return get_ident(), max(pool["num_threads"] for pool in pools)

    with threadpool_limits(2), ThreadPoolExecutor(1) as pool:
        caller = pool.submit(get_ident).result()
        results = pool.submit(map_threads, get_blas_thread_count, range(4)).result()
    assert all(thread == caller or count == 1 for thread, count in results)


@pytest.mark.parametrize("n_jobs", [None, 2])
def test_multiprocessing_backend(n_jobs, rng):
    X, y = make_sinusoid_data(rng, 60)
    for model in (
        gramian.GaussianProcessRegressor(
            make_composite_kernel(), n_restarts_optimizer=1, n_jobs=n_jobs
        ),
        gramian.SurrogateRegressor(n_jobs=n_jobs),
    ):
        with parallel_config(backend="multiprocessing"):
            assert model.fit(X, np.column_stack([y, -y])).score(X, np.column_stack([y, -y])) > 0.9


@linux_only
@pytest.mark.skipif(not engine.openmp_date, reason="a serial build")
def test_import_after_fork_with_shared_openmp():
    """The parent uses the same libgomp, as PyTorch does. Only the child imports gramian."""
    run_python(f"""
        import ctypes, os, signal
        library = ctypes.CDLL({engine.__file__!r})
        if hasattr(library, "GOMP_parallel"):
            no_op = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(lambda _: None)
            library.GOMP_parallel(no_op, None, 2, 0)
        if os.fork() == 0:
            signal.alarm(60)
            import numpy as np, gramian
            gramian.kernels.RBF()(np.ones((2000, 4)))
            os._exit(0)
        assert os.wait()[1] == 0
    """)


def test_cholesky_releases_gil():
    A, started = np.asfortranarray(np.eye(4000) + 1), Event()

    def observe_partial_result():
        """Return whether A is observed after the first pivot and before the last."""
        started.set()
        while A[0, 0] == 2:
            pass
        return A[-1, -1] > 1.0003

    with ThreadPoolExecutor(1) as pool:
        observation = pool.submit(observe_partial_result)
        started.wait()
        assert _linalg.cholesky(A)
    assert observation.result()


def test_thread_limits():
    with threadpool_limits(1):
        assert engine.get_max_threads() == 1
    code = "import gramian; gramian.show_config()"
    stdout = run_python(code, env=os.environ | {"OMP_NUM_THREADS": "3"})
    assert f"threads: {3 if engine.openmp_date else 1}\n" in stdout


@pytest.mark.parametrize("isa_name", get_supported_isas())
def test_isa_override(isa_name):
    code = "import gramian; gramian.show_config(); print(gramian._core.engine.vector_width)"
    stdout = run_python(code, env=os.environ | {"GRAMIAN_ISA": isa_name})
    assert f"instruction set: {isa_name}" in stdout
    assert int(stdout.split()[-1]) == {"baseline": 2, "avx2": 4, "avx512": 8}[isa_name]


def test_unsupported_isa_raises():
    command, env = [sys.executable, "-c", "import gramian"], os.environ | {"GRAMIAN_ISA": "mmx"}
    assert b"this CPU supports only" in subprocess.run(command, env=env, capture_output=True).stderr


def test_no_memory_leak(rng):
    (X, y), kernel = make_sinusoid_data(rng, 40), make_composite_kernel()
    models = [
        gramian.GaussianProcessRegressor(kernel, optimizer=None),
        gramian.SurrogateRegressor(kernel, solver="vecchia", optimize=False),
    ]
    for model in models:
        model.fit(X, y)

    def measure_memory_after(iteration_count):
        for _ in range(iteration_count):
            kernel(X), kernel(X, X, True), kernel.diag(X), kernel.matmul(X, X, y)
            for model in models:
                model.log_marginal_likelihood(kernel.theta, eval_gradient=True)
                model.predict(X[:2], return_std=True, return_mean_grad=True)
        gc.collect()
        return np.array([sys.getallocatedblocks(), psutil.Process().memory_info().rss / 4096])

    before = measure_memory_after(300)
    assert (measure_memory_after(1000) - before).max() < 900
