import numpy as np
import pytest

from gramian import _core


@pytest.fixture(scope="session")
def engines():
    """The public names of each build that this CPU can run."""
    modules = {
        isa_name: vars(_core.openmp.load(f"gramian._core.engine_{isa_name}"))
        for isa_name in _core.get_supported_isas()
    }
    return {
        isa_name: {name: value for name, value in names.items() if not name.startswith("_")}
        for isa_name, names in modules.items()
    }


@pytest.fixture(params=_core.get_supported_isas())
def isa(request, engines, monkeypatch):
    """Runs a test once for each instruction set."""
    for name, value in engines[request.param].items():
        monkeypatch.setattr(_core.engine, name, value)


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture(params=["pandas", "polars"])
def library(request):
    return pytest.importorskip(request.param)
