"""The documentation's examples run and produce the documented results."""

import doctest
import inspect
import re
import runpy
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pytest

import gramian
import gramian.plot

ROOT = Path(__file__).parents[1]
PAGES = [
    page for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")] if b">>> " in page.read_bytes()
]
PUBLIC_OBJECTS = [
    item
    for module in (
        gramian,
        gramian.design,
        gramian.kernels,
        gramian.plot,
        gramian.profit,
        gramian.testing,
    )
    for item in map(vars(module).get, module.__all__)
    if getattr(item, "__module__", "").startswith("gramian")
]
EXAMPLE_CHECKS = {
    "quickstart": lambda namespace: namespace["score"] > 0.95,
    "bayesian_optimization": lambda namespace: namespace["regret"][-1] < 0.01,
    "linear_embedding": lambda namespace: np.allclose(
        namespace["direction"][:2], 0.5**0.5, atol=0.02
    ),
    "uncertainty": lambda namespace: abs(namespace["failure"] / namespace["truth"] - 1) < 0.05,
    "field": lambda namespace: namespace["error"].max() < 0.01,
    "table": lambda namespace: namespace["model"].validation_.r2 > 0.9,
    "adaptive_runs": lambda namespace: np.divide(*namespace["errors"].values()) < 0.6,
    "million_points": lambda namespace: 0.04 < namespace["model"].noise_level_ ** 0.5 < 0.06,
}


@pytest.mark.slow
@pytest.mark.parametrize(
    "script", sorted(ROOT.glob("docs/examples/*.py")), ids=lambda path: path.stem
)
def test_example_scripts(script, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert EXAMPLE_CHECKS[script.stem](runpy.run_path(script))
    assert script.stem == "quickstart" or (tmp_path / f"{script.stem}.png").exists()
    plt.close("all")


def assert_doctests_pass(text, namespace):
    test = doctest.DocTestParser().get_doctest(text, namespace, "example", None, 0)
    assert doctest.DocTestRunner(verbose=False).run(test).failed == 0


@pytest.mark.parametrize("page", sorted(PAGES), ids=lambda path: path.stem)
def test_page_doctests(page):
    assert_doctests_pass(re.sub("```", "\n", page.read_text(encoding="utf-8")), {})


@pytest.mark.parametrize("item", PUBLIC_OBJECTS, ids=lambda item: item.__name__)
def test_docstring_doctests(item):
    assert item.__doc__
    assert_doctests_pass(inspect.getdoc(item), {item.__name__: item})
