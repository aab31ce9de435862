"""Command-line options, and the selection of benchmark cases."""

import os
import subprocess
from importlib import import_module
from importlib.metadata import distributions
from importlib.util import find_spec
from pathlib import Path

import pytest

from bench.data import DATA_DIRECTORY_VARIABLE

PACKAGES = {
    *("gramian", "numpy", "scipy", "scikit-learn", "scikit-optimize", "gpry", "torch"),
    *("gpytorch", "jax", "tinygp", "george", "pykeops", "gpboost"),
    *("egobox", "smt"),
}


def pytest_addoption(parser):
    parser.addoption("--quick", action="store_true", help="few cases, and no peer but scikit-learn")
    parser.addoption("--data", type=Path, metavar="DIR", help="directory of the real data sets")
    parser.addoption(
        "--pylibkriging-python",
        metavar="PYTHON",
        help="interpreter of an environment with pylibkriging and SciPy",
    )
    parser.addoption(
        "--peer-timeout", type=float, default=120, metavar="SECONDS", help="timeout of a peer's job"
    )


def pytest_configure(config):
    if data_directory := config.getoption("--data"):
        os.environ[DATA_DIRECTORY_VARIABLE] = str(data_directory.resolve())
    # Imported first, PyTorch keeps its OpenMP settings, which is the slower case for gramian.
    if not config.getoption("--quick") and find_spec("torch"):
        import_module("torch")


def pytest_generate_tests(metafunc):
    """Parametrize `test_speed` by each implementation of each case in `generate_cases()`."""
    if "case" not in metafunc.fixturenames:
        return
    quick = metafunc.config.getoption("--quick")
    parameters = [
        pytest.param(case, name, id=f"{case.table}: {case.label}: {name}")
        for case in metafunc.module.generate_cases()
        for name in case.implementations
        if not quick or (case.quick and name not in case.peers)
    ]
    metafunc.parametrize(("case", "implementation"), parameters)


def get_pylibkriging_version(python):
    """Return the version of pylibkriging that is installed for the interpreter `python`."""
    code = "from importlib.metadata import version; print(version('pylibkriging'))"
    return subprocess.check_output([python, "-c", code], text=True).strip()


def pytest_benchmark_update_machine_info(config, machine_info):
    from numpy import show_config
    from threadpoolctl import threadpool_info

    from gramian._core import ISA, engine

    blas = next(pool for pool in threadpool_info() if pool["user_api"] == "blas")
    machine_info.pop("node")
    machine_info["gramian"] = {
        "isa": ISA,
        "numpy_isa": show_config("dicts")["SIMD Extensions"].get("found", ["baseline"])[-1],
        "threads": engine.get_max_threads(),
        "blas": f"{blas['internal_api']} {blas['version']} ({blas.get('architecture')} kernels)",
        "versions": {
            item.name.lower(): item.version
            for item in distributions()
            if item.name.lower() in PACKAGES
        },
    }
    if python := config.getoption("--pylibkriging-python"):
        machine_info["gramian"]["versions"]["pylibkriging"] = get_pylibkriging_version(python)


@pytest.fixture
def run_benchmark(benchmark, request):
    """Return a function that checks and times one implementation of one case."""
    from bench import harness

    time_budget = (
        0.1 if request.config.getoption("--quick") or "sweep" in request.path.name else 0.4
    )
    return lambda case, implementation: harness.run_case(
        benchmark, case, implementation, time_budget
    )
