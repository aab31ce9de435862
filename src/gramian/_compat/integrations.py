"""Registers gramian's kernels as virtual subclasses of scikit-optimize's and GPry's.

scikit-optimize finds the noise term by `isinstance`, and both libraries wrap an unknown operand
in a ConstantKernel. Their kernel classes are ABCs. Registration must work in either import
order, and without importing the libraries.
"""

import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType
from typing import Any

_INTEGRATION_MODULES = "skopt.learning.gaussian_process.kernels", "gpry.kernels"


class IntegrationFinder:
    """An import hook that registers `classes` after a module of `_INTEGRATION_MODULES` loads."""

    def __init__(self, classes: Sequence[type]) -> None:
        self.classes = classes

    def register(self, module: ModuleType) -> None:
        """Register each class with the class of the same name in `module`."""
        for cls in self.classes:
            getattr(module, cls.__name__).register(cls)

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path) if name in _INTEGRATION_MODULES else None
        if spec is not None:
            loader: Any = spec.loader
            exec_module = loader.exec_module

            def exec_and_register(module: ModuleType) -> None:
                del loader.exec_module
                exec_module(module)
                self.register(module)

            loader.exec_module = exec_and_register
        return spec


def register_virtual_subclasses(*classes: type) -> None:
    """Register `classes` with the libraries already imported, and with others on import."""
    finder = IntegrationFinder(classes)
    for name in sys.modules.keys() & _INTEGRATION_MODULES:
        finder.register(sys.modules[name])
    sys.meta_path.insert(0, finder)
