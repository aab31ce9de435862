"""Every public operation on kernels, compared with its peers."""

from functools import partial

import numpy as np
from joblib import cpu_count
from scipy.spatial.distance import cdist
from sklearn.gaussian_process import kernels as sk

import gramian
from bench import peers
from bench.data import sample_points
from bench.harness import GRAMIAN, Case
from bench.workloads import (
    KERNELS,
    bind_libraries,
    make_composite_kernel,
    make_gradient_x_case,
    make_kernel_case,
    make_profit_case,
)
from gramian import kernels as gk


def generate_matrix_cases():
    table = "Kernel matrices"
    peer_setups = {
        "GPyTorch": peers.prepare_gpytorch_matrix,
        "tinygp": peers.prepare_tinygp_matrix,
        "george": peers.prepare_george_matrix,
    }
    for name in "RBF", "Matern 5/2", "composite", "ExpSineSquared", "RationalQuadratic":
        implementations = {
            peer: partial(setup, name, 2000, 8) for peer, setup in peer_setups.items()
        }
        implementations = {} if name in ("ExpSineSquared", "RationalQuadratic") else implementations
        options = {"quick": True, "tolerance": 1e-7}
        yield make_kernel_case(
            table, name, "K(X, Y)", 2000, 2000, 8, peer_setups=implementations, **options
        )
        yield make_kernel_case(table, name, "K(X)", 2000, 2000, 8, **options)
    for name in "per-feature RBF", "composite":
        yield make_kernel_case(table, name, "gradient", 2000, 2000, 8, quick=True)
    for name in "Matern 2.0", "Matern 0.8":
        yield make_kernel_case(table, name, "K(X)", 1000, 1000, 8, quick=True)
    for name in "RBF", "composite":
        for shape in (2000, 2000, 1), (2000, 2000, 100), (10_000, 10_000, 8), (50, 100_000, 8):
            yield make_kernel_case(table, name, "K(X, Y)", *shape, quick=shape[0] < 10_000)


def prepare_theta_assignment(library):
    kernel = make_composite_kernel(library, 8)
    theta = kernel.theta + 0.5

    def call():
        kernel.theta = theta
        return kernel.k1.k2.length_scale

    return call


def generate_small_call_cases():
    table = "Small calls"
    for operation, n, m in (
        ("K(X, Y)", 30, 30),
        ("K(X)", 30, 30),
        ("K(X, Y)", 1, 100),
        ("diag", 1, 1),
    ):
        yield make_kernel_case(table, "composite", operation, n, m, 8, quick=True)
    yield Case(
        table, "composite, assigning theta", bind_libraries(prepare_theta_assignment), quick=True
    )


def prepare_gramian_matmul(X, Y, V, length_scale):
    return partial(gk.RBF(length_scale).matmul, X, Y, V)


def prepare_blocked_matmul(X, Y, V, length_scale):
    return lambda: np.vstack(
        [sk.RBF(length_scale)(block, Y) @ V for block in np.split(X, len(X) // 100)]
    )


def prepare_matmul(setup, n, column_count):
    return setup(
        sample_points(n, 8), sample_points(n, 8, 1), sample_points(n, column_count, 2), 8**0.5
    )


def prepare_pairwise_call(function):
    return partial(function, sample_points(2000, 8), sample_points(2000, 8, 1))


def generate_other_operation_cases():
    table = "Other operations"
    for n in 100, 2000, 20_000:
        yield make_gradient_x_case(table, "composite", n, 8, quick=True)
    for name, gradient in ("RBF", False), ("RBF", True), ("LinearEmbedding", False):
        yield make_profit_case(table, name, gradient, 1000, 1000, 8, quick=True)
    setups = {
        GRAMIAN: prepare_gramian_matmul,
        "scikit-learn": prepare_blocked_matmul,
        "PyKeOps": peers.prepare_keops_matmul,
        "PyTorch": peers.prepare_torch_matmul,
    }
    for n, k in (20_000, 1), (5000, 16), (5000, 100):
        implementations = {
            name: partial(prepare_matmul, setup, n, k) for name, setup in setups.items()
        }
        yield Case(
            table, f"matmul, RBF, n = {n:,}, d = 8, V of {k}", implementations, quick=n < 20_000
        )
    R, periodic_kernel = sample_points(2, 8) / 3, sk.ExpSineSquared()
    for label, gramian_function, peer, peer_function in [
        ("pairwise_distances", gramian.pairwise_distances, "SciPy", cdist),
        (
            "LinearEmbedding",
            gk.LinearEmbedding(R),
            "scikit-learn",
            lambda X, Y: sk.RBF()(X @ R.T, Y @ R.T),
        ),
        (
            "Columns of an RBF",
            gk.Columns(gk.RBF(), [1, 2]),
            "scikit-learn",
            lambda X, Y: sk.RBF()(X[:, 1:3], Y[:, 1:3]),
        ),
        (
            "Periodic",
            gk.Periodic(),
            "scikit-learn",
            lambda X, Y: np.prod([periodic_kernel(X[:, [k]], Y[:, [k]]) for k in range(8)], axis=0),
        ),
    ]:
        implementations = {
            GRAMIAN: partial(prepare_pairwise_call, gramian_function),
            peer: partial(prepare_pairwise_call, peer_function),
        }
        yield Case(table, f"{label}, n = 2,000, d = 8", implementations, quick=True)


def generate_thread_scaling_cases():
    calls = {
        "composite, K(X, Y), n = 2,000": partial(
            prepare_pairwise_call, KERNELS["composite"](gk, 8)
        ),
        "matmul, RBF, n = 20,000": partial(prepare_matmul, prepare_gramian_matmul, 20_000, 1),
    }
    for label, setup in calls.items():
        for thread_count in sorted({min(2**i, cpu_count()) for i in range(10)}):
            options = {"threads": {GRAMIAN: thread_count}}
            yield Case(
                "Threads",
                f"{label}, {thread_count} threads",
                {GRAMIAN: setup},
                quick=True,
                **options,
            )


def generate_cases():
    return [
        *generate_matrix_cases(),
        *generate_small_call_cases(),
        *generate_other_operation_cases(),
        *generate_thread_scaling_cases(),
    ]


def test_speed(run_benchmark, case, implementation):
    run_benchmark(case, implementation)
