"""What docs/architecture.md says of the source."""

import ast
import inspect
import re
from pathlib import Path

import numpy as np
import pytest

from gramian import GaussianProcessRegressor, SurrogateRegressor
from gramian import kernels as gk
from gramian._selection import proposals
from tests.helpers import assert_close, compute_finite_differences

ROOT = Path(__file__).parents[1]
SOURCE = ROOT / "src" / "gramian"
LAYERS = [
    *("_core", "_utils", "kernels", "_data", "_solvers", "_model", "_optimization"),
    *("_predictors", "_selection", "_io", "_estimators", "design"),
]


def find_imported_names(path):
    nodes = ast.walk(ast.parse(path.read_text(encoding="utf-8")))
    return {
        f"{node.module}.{name.name}"
        for node in nodes
        if isinstance(node, ast.ImportFrom)
        for name in node.names
    }


@pytest.mark.parametrize("layer", LAYERS[:-1])
def test_layer_imports_nothing_above_it(layer):
    names = set().union(*map(find_imported_names, (SOURCE / layer).rglob("*.py")))
    used = {name.split(".")[1] for name in names if name.startswith("gramian.")}
    assert used
    assert not used & set(LAYERS[LAYERS.index(layer) + 1 :])


def test_engine_imports_only_its_package():
    text = "".join(path.read_text(encoding="utf-8") for path in ROOT.glob("_core/**/*.p[xy][dix]"))
    assert set(re.findall(r"(?:from|import) (gramian\.\w+)", text)) == {"gramian._core"}


def test_private_sklearn_imports_are_in_one_module():
    users = {
        path.relative_to(SOURCE).as_posix()
        for path in SOURCE.rglob("*.py")
        if any(name.startswith("sklearn") and "._" in name for name in find_imported_names(path))
    }
    assert users == {"_compat/sklearn.py"}


def test_kernel_recipe_matches_source():
    page = (ROOT / "docs" / "architecture.md").read_text(encoding="utf-8")
    recipe = page.split("## Adding a kernel")[1].split("\n## ")[0]
    formula, cls = re.findall(r"```\w+\n(.*?)```", recipe, re.DOTALL)
    assert formula in (ROOT / "_core" / "formulas" / "profiles.pxi").read_text(encoding="utf-8")
    assert cls == re.sub(r'(?s)    """.*?"""\n\n', "", inspect.getsource(gk.PoweredExponential))
    mentions = [
        path.name
        for path in [*ROOT.glob("_core/**/*.*"), *SOURCE.rglob("*.py*")]
        if path.suffix != ".pyc" and re.search(rb"(?i)powered_?exponential", path.read_bytes())
    ]
    # model.py uses the kernel, for random effects.
    assert sorted(mentions) == ["__init__.py", "_stationary.py", "model.py", "profiles.pxi"]


def test_parameter_table_orders_theta(rng):
    kernel, X = gk.PoweredExponential(3.0, 0.5), np.sort(rng.uniform(0, 9, (300, 1)), axis=0)
    assert_close(kernel.theta, np.log([0.5, 3]))
    assert [item.name for item in kernel.hyperparameters] == ["power", "length_scale"]
    assert repr(kernel) == "PoweredExponential(power=0.5, length_scale=3)"
    expected = compute_finite_differences(
        lambda theta: kernel.clone_with_theta(theta)(X), kernel.theta
    )
    assert_close(kernel(X, eval_gradient=True)[1], expected, 1e-8)
    y = np.linalg.cholesky(gk.PoweredExponential(1.0, 1.6)(X)) @ rng.standard_normal(300)
    assert GaussianProcessRegressor(kernel).fit(X, y).kernel_.power == pytest.approx(1.6, abs=0.1)


def test_proposal_recipe_extends_selection(rng, monkeypatch, capsys):
    page = (ROOT / "docs" / "architecture.md").read_text(encoding="utf-8")
    recipe, namespace = page.split("## Adding a proposal")[1].split("\n## ")[0], {}
    exec(re.search(r"```python\n(.*?)```", recipe, re.DOTALL)[1], namespace)
    extended = (*proposals.PROPOSALS, namespace["WhittleSmoothness"]())
    monkeypatch.setattr(proposals, "PROPOSALS", extended)
    X = rng.uniform(size=(500, 1))
    y = np.linalg.cholesky(gk.Matern(0.2, nu=1.0)(X)) @ rng.standard_normal(500)
    model = SurrogateRegressor(structure="joint", random_state=0).fit(X, y)
    model.summary()
    assert model.nu_ == 1
    assert "nu = 1 (CRPS" in capsys.readouterr().out
