"""Surrogates and their applications, compared with peers. Each job runs in a subprocess."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from bench.harness import GRAMIAN, Case

# GPBoost does not select nu, so it is given a value that suits each data set.
GPBOOST_NU = {
    "kin40k": 2.5,
    "protein": 1.5,
    "elevators": 1.5,
    "heaton_satellite": 0.5,
    "jason3": 1.5,
}
NO_SELECTION_PARAMS = {
    "structure": "joint",
    "trend": "constant",
    "output_transform": None,
} | dict.fromkeys(["warp_inputs", "varying_noise", "reject_outliers", "screen_inputs"], False)


def make_accuracy_jobs(source, **peers):
    jobs = {name: ("accuracy", source, library, {}) for name, library in peers.items()}
    return {GRAMIAN: ("accuracy", source, "gramian", {})} | jobs


def generate_large_data_cases():
    for name, nu in GPBOOST_NU.items():
        implementations = make_accuracy_jobs(name, **{"boosted trees": "boosted_trees"}) | {
            "GPBoost, tuned": ("accuracy", name, "gpboost", {"nu": nu, "tuned": True}),
            "GPBoost": ("accuracy", name, "gpboost", {"nu": nu}),
            "no selection": ("accuracy", name, "gramian", NO_SELECTION_PARAMS),
        }
        yield Case("Large data sets", name, implementations)
    for n in 10**4, 10**5, 10**6, 10**7:
        yield Case(
            "Scaling with row count", f"borehole, {n:,}", make_accuracy_jobs(["borehole", n])
        )
    yield Case(
        "Scaling with row count",
        "kin40k, smooth=True",
        {GRAMIAN: ("accuracy", "kin40k", "gramian", {"smooth": True})},
    )
    yield Case("Peak memory of a fit", "borehole, 10,000,000", {GRAMIAN: ("memory", 10**7)})
    for source in "kin40k", "protein", "elevators", "heaton_satellite", ["borehole", 10**5]:
        label = source if isinstance(source, str) else "borehole, 100,000"
        yield Case("Microseconds per predicted row", label, {GRAMIAN: ("prediction_cost", source)})


def generate_simulator_cases():
    peers = {"pylibkriging": "pylibkriging", "egobox": "egobox", "SMT": "smt"}
    peers["scikit-learn"] = "scikit_learn"
    for name in "borehole", "piston":
        for n in 200, 1000:
            quick = (name, n) == ("piston", 200)
            yield Case(
                "Simulators", f"{name}, {n:,}", make_accuracy_jobs([name, n], **peers), quick=quick
            )
    for row_count in 1000, 5000:
        yield Case(
            "Emulation functions", f"{row_count:,} rows", {GRAMIAN: ("emulation", row_count)}
        )


def generate_application_cases():
    implementations = {
        GRAMIAN: ("diamonds", "gramian"),
        "boosted trees": ("diamonds", "boosted_trees"),
    }
    yield Case("Data frames", "diamonds", implementations)
    implementations = {
        GRAMIAN: ("accuracy", ["beams", 60], "gramian", {"categorical_features": [2]}),
        "SMT": ("accuracy", ["beams", 60], "smt_categorical", {}),
    }
    table = "Categories, many outputs and multi-fidelity"
    yield Case(table, "60 beams of 6 sections", implementations, quick=True)
    yield Case(table, "cardiac", make_accuracy_jobs("cardiac"))
    yield Case(table, "reaction_diffusion", make_accuracy_jobs("reaction_diffusion"))
    implementations = {GRAMIAN: ("multifidelity", "gramian"), "SMT": ("multifidelity", "smt")}
    yield Case(table, "Forrester, two fidelities", implementations)
    for name, label, call_count in ("branin", "Branin", 40), ("hart6", "Hartmann-6", 70):
        libraries = {GRAMIAN: "gramian", "gp_minimize": "skopt"}
        implementations = {
            key: ("minimization", name, call_count, value) for key, value in libraries.items()
        }
        yield Case("Sequential design", f"{label}, {call_count} runs", implementations)
    implementations = {
        GRAMIAN: ("adaptive_design", True),
        "Latin hypercube": ("adaptive_design", False),
    }
    yield Case("Sequential design", "narrow peak, 78 runs", implementations)
    default_shape = {"rows": 1000, "features": 5, "categories": 10, "targets": 1}
    changes = {}, {"rows": 10**4}, {"rows": 10**5}, {"features": 50}, {"categories": 100}
    for change in *changes, {"targets": 10}, {"targets": 100}, {"targets": 1000}:
        label = ", ".join(f"{count:,} {name}" for name, count in change.items()) or "default"
        job = "call_times", *(default_shape | change).values()
        yield Case("Seconds per call", label, {GRAMIAN: job}, quick=not change)


def generate_cases():
    distance_cases = [
        Case(
            "Milliseconds with AVX2",
            f"d = {d}",
            {GRAMIAN: ("kernel_times", d)},
            axes={"isa": "avx2"},
        )
        for d in (8, 32, 100)
    ]
    structure_cases = [
        Case(
            "Milliseconds per likelihood evaluation",
            f"n = {n:,}, d = 8",
            {GRAMIAN: ("likelihood_times", n, 8)},
        )
        for n in (200, 1000)
    ]
    return [
        *generate_large_data_cases(),
        *generate_simulator_cases(),
        *generate_application_cases(),
        *distance_cases,
        *structure_cases,
    ]


def test_speed(benchmark, request, case, implementation):
    python, environment = sys.executable, dict(os.environ)
    if implementation == "pylibkriging":  # which has no build for the Python that gramian requires
        if not (python := request.config.getoption("--pylibkriging-python")):
            pytest.skip("needs --pylibkriging-python")
        python = os.path.abspath(shutil.which(python) or python)
        environment.pop("PYTHONPATH", None)
    if "isa" in case.axes:
        environment["GRAMIAN_ISA"] = case.axes["isa"]
    # gp_minimize reports the median time of several runs, so a timeout on their sum would mislead.
    has_timeout = implementation not in (GRAMIAN, "gp_minimize")
    timeout = request.config.getoption("--peer-timeout") if has_timeout else None
    command = [python, "-m", "bench.jobs", json.dumps(case.implementations[implementation])]

    def run_job():
        try:
            output = subprocess.check_output(
                command, cwd=Path(__file__).parents[1], env=environment, timeout=timeout
            )
        except subprocess.TimeoutExpired:
            return {"timeout": timeout}
        metrics = json.loads(output.splitlines()[-1])
        return pytest.skip(metrics["skip"]) if "skip" in metrics else metrics

    benchmark.group = f"{case.table}: {case.label}"
    metrics = benchmark.pedantic(run_job)
    benchmark.extra_info.update(
        table=case.table, label=case.label, implementation=implementation, metrics=metrics
    )
