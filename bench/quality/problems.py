"""The problem record, and the seeded generator: problem k is a pure function of k."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
from numpy.random import Generator

from bench.quality.designs import DESIGNS
from bench.quality.functions import FUNCTIONS
from bench.quality.noise import NOISE_MODELS, draw_log_uniform

type Inputs = np.ndarray | pd.DataFrame

INSIDE_QUERY_COUNT = 1000
OUTSIDE_QUERY_COUNT = 500
MAX_INPUT_COUNT = 100

# Each table maps an option to its probability. Ranges include both ends.
ROW_RANGES = {
    (5, 29): 0.15,
    (30, 300): 0.6,
    (301, 2000): 0.18,
    (2001, 8000): 0.06,
    (8001, 20_000): 0.01,
}
INPUT_RANGES = {(1, 3): 0.4, (4, 12): 0.38, (13, 40): 0.14, (41, MAX_INPUT_COUNT): 0.08}
FUNCTION_KINDS = {"linear": 0.14, "smooth": 0.32, "rough": 0.18, "discontinuous": 0.18}
FUNCTION_KINDS |= {"ridge": 0.18}
NOISE_KINDS = dict.fromkeys(NOISE_MODELS, 0.11) | {"none": 0.2, "gaussian": 0.25}
DESIGN_KINDS = {"uniform": 0.56, "clustered": 0.22, "skewed": 0.22}
CATEGORY_KINDS = {"none": 0.72, "few_levels": 0.18, "many_levels": 0.1}


@dataclass(frozen=True)
class Queries:
    """Test rows. For real data, whose conditional mean is unknown, `mean` is `y`."""

    X: Inputs
    mean: np.ndarray
    y: np.ndarray


@dataclass(frozen=True)
class Problem:
    """Training rows, and test rows by region ("inside" or "outside")."""

    description: str
    X: Inputs
    y: np.ndarray
    queries: dict[str, Queries]
    y_std: float  # the unit of every reported error
    families: list[str] = field(default_factory=list)
    categorical_features: list[int] | None = None  # only where X is an array
    published_score: float | None = None  # in units of y_std


@dataclass(frozen=True)
class Specification:
    """The sizes and kinds of a generated problem, which are cheap to draw without its data."""

    row_count: int
    numeric_count: int
    active_count: int  # of the numeric inputs that the function depends on
    level_counts: tuple[int, ...]  # one for each categorical column
    replicate_count: int
    function: str
    noise: str
    design: str
    families: list[str]


def draw_option[T](rng: Generator, probabilities: dict[T, float]) -> T:
    """Return a key of `probabilities`, drawn with the probability that it maps to."""
    return list(probabilities)[rng.choice(len(probabilities), p=list(probabilities.values()))]


def draw_specification(index: int) -> Specification:
    """Return the specification of problem `index`."""
    rng = np.random.default_rng([index, 0])
    min_rows, max_rows = draw_option(rng, ROW_RANGES)
    row_count = int(draw_log_uniform(rng, min_rows, max_rows + 1))
    min_inputs, max_inputs = draw_option(rng, INPUT_RANGES)
    input_count = int(rng.integers(min_inputs, max_inputs + 1))
    function, noise = draw_option(rng, FUNCTION_KINDS), draw_option(rng, NOISE_KINDS)
    design, categories = draw_option(rng, DESIGN_KINDS), draw_option(rng, CATEGORY_KINDS)
    if input_count == 1 or (categories == "many_levels" and row_count < 30):
        categories = "none"
    level_counts = {
        "none": (),
        "few_levels": tuple(rng.integers(2, 7, rng.integers(1, 4)).tolist()),
        "many_levels": (int(np.clip(row_count / rng.uniform(3, 12), 10, 500)),),
    }[categories][: input_count - 1]
    numeric_count = input_count - len(level_counts)
    is_sparse = numeric_count > 3 and rng.random() < 0.5
    active_count = int(rng.integers(2, min(numeric_count, 7))) if is_sparse else numeric_count
    has_replicates = row_count >= 12 and rng.random() < 0.18
    replicate_count = int(rng.integers(2, 5)) if has_replicates else 1
    families = [
        f"function={function}",
        f"noise={noise}",
        f"design={design}",
        f"rows={min_rows}-{max_rows}",
        f"inputs={min_inputs}-{max_inputs}",
        f"effects={'sparse' if is_sparse else 'dense'}",
        f"categories={categories}",
        f"replicates={'yes' if has_replicates else 'no'}",
    ]
    sizes = row_count, numeric_count, active_count, level_counts, replicate_count
    return Specification(*sizes, function, noise, design, families)


def standardize_values(values: np.ndarray, sample: slice) -> np.ndarray:
    """Return `values` shifted and scaled so that `values[sample]` has mean 0 and variance 1."""
    return (values - values[sample].mean()) / (values[sample].std() or 1.0)


def sample_levels(rng: Generator, level_counts: tuple[int, ...], row_count: int) -> np.ndarray:
    """Return level codes of shape (row_count, len(level_counts)), with unequal frequencies."""
    codes = np.empty((row_count, len(level_counts)), dtype=int)
    for column, count in enumerate(level_counts):
        codes[:, column] = rng.choice(count, row_count, p=rng.dirichlet(np.full(count, 4.0)))
    return codes


def add_level_effects(
    rng: Generator, signal: np.ndarray, codes: np.ndarray, level_counts: tuple[int, ...]
) -> np.ndarray:
    """Return `signal` with an offset for each level, and at random with interactions."""
    for column, count in zip(codes.T, level_counts, strict=True):
        if rng.random() < 0.3:
            signal = signal * rng.normal(1, 0.5, count)[column]
        signal = signal + rng.normal(0, draw_log_uniform(rng, 0.1, 1.5), count)[column]
    if len(level_counts) > 1 and rng.random() < 0.4:
        signal = signal + rng.normal(0, 0.7, level_counts[:2])[codes[:, 0], codes[:, 1]]
    return signal


def draw_units(rng: Generator, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Return `count` scales from 1e-4 to 1e6, and offsets of 0 or up to about 1,000 scales."""
    scales = 10 ** rng.uniform(-4, 6, count)
    offsets = rng.normal(size=count) * 10 ** rng.uniform(0, 3, count)
    return scales, scales * offsets * (rng.random(count) < 0.5)


def assemble_inputs(
    rng: Generator, numeric: np.ndarray, codes: np.ndarray
) -> tuple[Inputs, list[int] | None]:
    """Return X and `categorical_features`: a frame with text columns, or an array with codes."""
    if not codes.size:
        return numeric, None
    if rng.random() < 0.5:
        X = np.hstack([numeric, codes])
        return X, list(range(numeric.shape[1], X.shape[1]))
    columns: dict[str, Any] = {f"x{index}": column for index, column in enumerate(numeric.T)}
    for index, column in enumerate(codes.T):
        columns[f"category{index}"] = [f"level{code}" for code in column]
    return pd.DataFrame(columns), None


def generate_problem(index: int) -> Problem:
    """Return generated problem `index`, for any non-negative integer."""
    specification = draw_specification(index)
    row_count, level_counts = specification.row_count, specification.level_counts
    rng = np.random.default_rng([index, 1])
    # Training rows and queries are generated as one array, so they share every drawn parameter.
    inside = slice(row_count, row_count + INSIDE_QUERY_COUNT)
    outside = slice(inside.stop, inside.stop + OUTSIDE_QUERY_COUNT)
    source_rows = np.arange(outside.stop)
    source_rows[:row_count] -= source_rows[:row_count] % specification.replicate_count

    design = DESIGNS[specification.design](rng, specification.numeric_count)
    active = rng.permutation(specification.numeric_count)[: specification.active_count]
    points = design.sample_points(outside.stop)[source_rows]
    points[outside] = design.sample_outside(rng, points[:row_count], active, OUTSIDE_QUERY_COUNT)
    codes = sample_levels(rng, level_counts, outside.stop)[source_rows]

    form, function = FUNCTIONS[specification.function](rng, specification.active_count)
    signal = standardize_values(function(points[:, active]), inside)
    signal = standardize_values(add_level_effects(rng, signal, codes, level_counts), inside)
    is_noise_by_level = bool(level_counts) and rng.random() < 0.7
    covariate = codes[:, 0] if is_noise_by_level else points[:, active[0]]
    sample_observations = NOISE_MODELS[specification.noise]
    noise, mean, y = sample_observations(rng, signal, standardize_values(covariate, inside))
    if specification.noise == "varying" and is_noise_by_level:
        noise += " by level"
    if specification.noise not in ("count", "binary"):
        (scale,), (offset,) = draw_units(rng, 1)
        offset = 0 if specification.noise == "skewed" else offset
        mean, y = scale * mean + offset, scale * y + offset

    scales, offsets = draw_units(rng, specification.numeric_count)
    numeric = design.compute_inputs(points) * scales + offsets
    X, categorical_features = assemble_inputs(rng, numeric, codes)
    details = [
        f"{row_count} x {X.shape[1]} ({specification.active_count} active)",
        f"{specification.function}: {form}",
        noise,
        design.description,
    ]
    if level_counts:
        details.append(f"levels {list(level_counts)}")
    if specification.replicate_count > 1:
        details.append(f"{specification.replicate_count} replicates")
    regions = {"inside": inside, "outside": outside}
    return Problem(
        "; ".join(details),
        X[:row_count],
        y[:row_count],
        {name: Queries(X[rows], mean[rows], y[rows]) for name, rows in regions.items()},
        float(y[inside].std()),
        specification.families,
        categorical_features,
    )


def generate_two_direction_problem() -> Problem:
    """Return 300 noise-free rows of a function of 2 directions among 20 inputs."""
    rng = np.random.default_rng(0)
    X = rng.uniform(-1, 1, (300 + INSIDE_QUERY_COUNT, 20))
    first, second = (X @ np.linalg.qr(rng.normal(size=(20, 2)))[0]).T
    y = np.sin(2 * first) + 0.5 * second**2
    queries = {"inside": Queries(X[300:], y[300:], y[300:])}
    return Problem("300 x 20", X[:300], y[:300], queries, float(y.std()))
