"""Long-running benchmark jobs, each of which runs in its own process.

`python -m bench.jobs '["NAME", arguments...]'` prints the metrics of `measure_NAME` as JSON. A
separate process lets a slow peer time out, and lets pylibkriging run on Python 3.12. This module
and its top-level imports must therefore run on 3.12, with only NumPy and SciPy.
"""

import json
import pickle
import sys
import time
import tracemalloc
import warnings
from functools import partial

import numpy as np
from scipy.stats import norm, qmc

from bench import data, surrogates
from bench.quality.metrics import (
    compute_crps,
    compute_error_ratio,
    compute_geometric_mean,
    compute_rmse,
)


def time_call(call, *arguments):
    """Return the result of the call and its duration in seconds."""
    start = time.perf_counter()
    return call(*arguments), time.perf_counter() - start


def fit_and_predict(library, settings, X, y, X_test):
    """Return the predict function, mean, std and time. A warm-up fit excludes the imports."""
    fit = partial(getattr(surrogates, f"fit_{library}"), **settings)
    fit(*data.make_beam_data(30, 0))
    predict, fit_seconds = time_call(fit, X, y)
    (mean, std), predict_seconds = time_call(predict, X_test)
    return predict, mean, std, {"seconds": fit_seconds + predict_seconds}


def measure_accuracy(source, library, settings):
    X, y, X_test, y_test = data.load_split(source)
    predict, mean, std, metrics = fit_and_predict(library, settings, X, y, X_test)
    y_std = y.std(axis=0)
    errors, is_covered = mean - y_test, np.abs(mean - y_test) < 1.96 * std
    metrics |= {"RMSE": compute_rmse(mean / y_std, y_test / y_std), "Coverage": is_covered.mean()}
    if y.ndim == 2:
        return metrics | {"Pickle MB": len(pickle.dumps(predict.model)) / 1e6}
    if isinstance(source, str) and len(X_test) >= 1000:
        quintiles = [part for key in (mean, std) for part in np.array_split(np.argsort(key), 5)]
        coverages = [is_covered[part].mean() for part in quintiles]
        metrics["Coverage by quintile"] = f"{min(coverages):.2f} to {max(coverages):.2f}"
        metrics["NLL"] = -norm.logpdf(errors / y_std, scale=std / y_std).mean()
    return metrics


def measure_memory(n):
    """Return the peak allocation of a fit. Tracing is slow, so this is a separate job."""
    X, y = data.make_borehole_data(n, 0)
    tracemalloc.start()
    surrogates.fit_gramian(X, y)
    return {"Peak / size of X": tracemalloc.get_traced_memory()[1] / X.nbytes}


def measure_microseconds_per_row(predict, X_test):
    """Time `predict` on a batch that takes about a second."""
    predict(X_test[:1000])
    row_count = int(np.clip(2000 / time_call(predict, X_test[:2000])[1], 2000, len(X_test)))
    return 1e6 * time_call(predict, X_test[:row_count])[1] / row_count


def measure_prediction_cost(source):
    X, y, X_test, _ = data.load_split(source)
    model, rng = surrogates.fit_gramian(X, y).model, np.random.default_rng(0)
    X_test = X_test[rng.integers(len(X_test), size=10**6)]
    X_box, metrics = rng.uniform(X.min(axis=0), X.max(axis=0), X_test.shape), {}
    for query_label, queries in ("test rows", X_test), ("uniform", X_box):
        metrics[f"Mean, {query_label}"] = measure_microseconds_per_row(model.predict, queries)
        metrics[f"With std, {query_label}"] = measure_microseconds_per_row(
            partial(model.predict, return_std=True), queries
        )
    gradient = partial(model.predict, return_mean_grad=True)
    times = [time_call(gradient, row)[1] for row in X_test[:300, None]]
    return metrics | {"One row, gradient": 1e6 * np.median(times)}


def measure_emulation(row_count):
    """Return the geometric mean over functions of the CRPS ratio to the best published score."""
    from bench.quality import real_sets

    path, ratios = data.get_data_path("emulation.npz"), []
    for name in real_sets.list_contested_functions(data.get_data_path("emulation.csv"), row_count):
        problem = real_sets.load_emulation(path, row_count, name)
        queries = problem.queries["inside"]
        mean, std = surrogates.fit_gramian(problem.X, problem.y)(queries.X)
        crps = compute_crps(mean, std, queries.y) / problem.y_std
        ratios.append(compute_error_ratio(crps, problem.published_score))
    return {"CRPS / best published": compute_geometric_mean(ratios)}


def measure_diamonds(library):
    from bench.quality import real_sets

    problem = real_sets.load_table(data.get_data_path("diamonds.csv.gz"), "price")
    X, X_test, y_test = problem.X, problem.queries["inside"].X, problem.queries["inside"].y
    if library != "gramian":
        dtypes = dict.fromkeys(["cut", "color", "clarity"], "category")
        X, X_test = X.astype(dtypes), X_test.astype(dtypes)
    predict, mean, _, metrics = fit_and_predict(library, {}, X, problem.y, X_test)
    if library == "gramian":
        low, high = predict.model.predict_quantiles(X_test, [0.025, 0.975]).T
    else:
        low, high = predict.interval(X_test)
    distances_outside = np.maximum(low - y_test, 0) + np.maximum(y_test - high, 0)
    return metrics | {
        "RMSE": compute_rmse(mean, y_test),
        "MAE": np.abs(mean - y_test).mean(),
        "Interval score": np.mean(high - low + 40 * distances_outside),
    }


def measure_multifidelity(library):
    def evaluate_high_fidelity(X):
        return (6 * X[:, 0] - 2) ** 2 * np.sin(12 * X[:, 0] - 4)

    X_low_fidelity, X_high_fidelity, X_test = (
        np.c_[x] for x in (np.r_[0:1:11j], [0, 0.4, 0.6, 1], np.r_[0:1:201j])
    )
    y_low_fidelity = evaluate_high_fidelity(X_low_fidelity) / 2 + 10 * X_low_fidelity[:, 0] - 10
    from smt.applications import MFK

    import gramian  # noqa: F401, so that neither time includes an import

    start = time.perf_counter()
    if library == "gramian":
        mean = surrogates.fit_gramian(
            X_high_fidelity,
            evaluate_high_fidelity(X_high_fidelity),
            trend=surrogates.fit_gramian(X_low_fidelity, y_low_fidelity).model,
        )(X_test)[0]
    else:
        model = MFK(print_global=False)
        model.set_training_values(X_low_fidelity, y_low_fidelity, name=0)
        model.set_training_values(X_high_fidelity, evaluate_high_fidelity(X_high_fidelity))
        model.train()
        mean = model.predict_values(X_test)[:, 0]
    seconds, y_test = time.perf_counter() - start, evaluate_high_fidelity(X_test)
    return {"seconds": seconds, "RMSE": compute_rmse(mean, y_test) / y_test.std()}


def measure_minimization(name, call_count, library):
    """Return the median time and regret over 5 seeds."""
    import skopt.benchmarks

    from gramian.design import suggest

    function = getattr(skopt.benchmarks, name)
    bounds, global_minimum = {
        "branin": ([(-5.0, 10.0), (0.0, 15.0)], 0.397887),
        "hart6": ([(0.0, 1.0)] * 6, -3.32237),
    }[name]

    def run_seed(seed):
        if library != "gramian":
            return skopt.gp_minimize(function, bounds, n_calls=call_count, random_state=seed).fun
        X = np.random.default_rng(seed).uniform(*np.transpose(bounds), (10, len(bounds)))
        while len(X) < call_count:
            model = surrogates.fit_gramian(X, list(map(function, X))).model
            X = np.vstack([X, suggest(model, bounds, goal="minimum", random_state=len(X))])
        return min(map(function, X))

    best_value, seconds = np.median([time_call(run_seed, seed) for seed in range(5)], axis=0)
    return {"seconds": seconds, "Regret": best_value - global_minimum}


def measure_adaptive_design(is_adaptive):
    """Return the median RMSE over 7 seeds, after 78 runs of a function with a narrow peak."""
    from gramian.design import suggest

    def evaluate_peak(X):
        return np.sin(3 * X[:, 0]) + X[:, 1] + 2 * np.exp(-100 * ((X - [0.7, 0.3]) ** 2).sum(1))

    def run_seed(seed):
        X = qmc.LatinHypercube(2, seed=seed).random(30 if is_adaptive else 78)
        while len(X) < 78:
            model = surrogates.fit_gramian(X, evaluate_peak(X)).model
            X = np.vstack([X, suggest(model, [[0, 1]] * 2, 8, random_state=seed)])
        X_test = np.random.default_rng(0).uniform(size=(5000, 2))
        return (
            compute_rmse(
                surrogates.fit_gramian(X, evaluate_peak(X))(X_test)[0], evaluate_peak(X_test)
            )
            / evaluate_peak(X_test).std()
        )

    return {"RMSE": np.median([run_seed(seed) for seed in range(7)])}


def measure_call_times(n, d, category_count, target_count):
    """Return the seconds of each surrogate method, on a noisy data frame."""
    import pandas as pd

    from gramian.design import suggest

    rng = np.random.default_rng(0)
    X, categories = rng.uniform(size=(n + 10_000, d)), rng.integers(category_count, size=n + 10_000)
    phase = 4 * X[:, [0]] + np.linspace(0, 3, target_count) * X[:, [1]]
    y = np.sin(phase) + X[:, [2]] ** 2 + rng.normal(size=category_count)[categories, None]
    y += rng.normal(0, 0.05, y.shape)
    frame = (
        pd.DataFrame(X).add_prefix("x").assign(category=categories.astype(str).astype(object) + "a")
    )
    predict, fit_seconds = time_call(surrogates.fit_gramian, frame[:n], y[:n])
    model, X_test = predict.model, frame[n:]
    calls = {
        "10⁴ means": lambda: model.predict(X_test),
        "with std": lambda: predict(X_test),
        "100 x 1,000 draws": lambda: model.sample_y(X_test[:1000], 100),
        "validation_": lambda: model.validation_,
        "suggest 10": lambda: suggest(model, X_test[:2000], 10),
        "pickle, load": lambda: pickle.loads(pickle.dumps(model)),
        "partial_fit": lambda: model.partial_fit(X_test[:10], y[n : n + 10]),
    }
    return {"fit": fit_seconds} | {name: time_call(call)[1] for name, call in calls.items()}


def measure_kernel_times(d):
    """Return milliseconds for 2,000 x 2,000 points and an RBF with per-feature length scales."""
    import gramian

    X, Y, kernel = (
        data.sample_points(2000, d),
        data.sample_points(2000, d, 1),
        gramian.kernels.RBF(data.make_length_scales(d)),
    )
    model = gramian.GaussianProcessRegressor(kernel, alpha=0.1, optimizer=None).fit(Y, Y[:, 0])
    calls = {
        "Matrix": lambda: kernel(X, Y),
        "matmul": lambda: kernel.matmul(X, Y, Y[:, 0]),
        "Mean": lambda: model.predict(X),
    }
    return {name: 1e3 * min(time_call(call)[1] for _ in range(60)) for name, call in calls.items()}


def measure_likelihood_times(n, d):
    """Return the milliseconds of the exact likelihood and its gradient, by kernel structure."""
    from gramian import GaussianProcessRegressor
    from gramian import kernels as gk

    times = {}
    for kernel_class in gk.Matern, gk.ProductMatern, gk.AdditiveMatern:
        kernel = 1.0 * kernel_class(data.make_length_scales(d), nu=2.5) + gk.WhiteKernel(0.1)
        model = GaussianProcessRegressor(kernel, optimizer=None).fit(
            *data.make_regression_data(n, d)
        )
        call = partial(model.log_marginal_likelihood, kernel.theta, True)
        times[kernel_class.__name__] = 1e3 * min(time_call(call)[1] for _ in range(20))
    return times


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    job, *arguments = json.loads(sys.argv[1])
    try:
        print("\n" + json.dumps(globals()[f"measure_{job}"](*arguments), default=float))
    except (data.MissingDataError, ModuleNotFoundError) as error:
        print("\n" + json.dumps({"skip": str(error)}))
