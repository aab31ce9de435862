import pytest
from sklearn.gaussian_process import kernels as sk

from gramian import kernels as gk

bayes_opt = pytest.importorskip("bayes_opt")
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

SPACE = {"x": (-2.0, 2.0), "k": (0, 5, int), "kind": ("a", "b", "c")}


def compute_score(x, k, kind):
    return -((x - 0.5) ** 2) - (k - 3) ** 2 / 4 + (kind == "b")


def make_optimizer(library):
    optimizer = bayes_opt.BayesianOptimization(compute_score, SPACE, random_state=1, verbose=0)
    optimizer.set_gp_params(kernel=library.Matern(nu=2.5))
    return optimizer


def test_integer_and_categorical_parameters_are_transformed(rng):
    optimizer, reference = make_optimizer(gk), make_optimizer(sk)
    X = rng.uniform(0, 1, (8, 5)) * [2, 5, 1, 1, 1]
    assert optimizer._gp.kernel(X) == pytest.approx(reference._gp.kernel(X), abs=1e-12)
    assert optimizer._gp.kernel(X) != pytest.approx(gk.Matern(nu=2.5)(X), abs=1e-3)


def test_save_and_load_state(tmp_path):
    original, restored = make_optimizer(gk), make_optimizer(gk)
    original.maximize(init_points=8, n_iter=4)
    original.save_state(tmp_path / "state.json")
    restored.load_state(tmp_path / "state.json")
    assert restored.max["target"] == original.max["target"]
    restored.maximize(init_points=0, n_iter=1)
    assert len(restored.res) == 13
