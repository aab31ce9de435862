"""Pickles gramian's classes by their public import paths, which are stable."""

from importlib import import_module
from typing import Any, SupportsIndex

__all__ = ["new_instance"]


def new_instance(module: str, name: str) -> Any:
    """An uninitialized instance of a public class, for unpickling. Stored pickles call this."""
    return object.__new__(getattr(import_module(module), name))


class PickledByPublicName:
    """A mixin that pickles an instance by its class's public module, not its private one."""

    def __reduce_ex__(self, protocol: SupportsIndex) -> Any:
        cls = type(self)
        if not cls.__module__.startswith("gramian."):
            return super().__reduce_ex__(protocol)
        return new_instance, (cls.__module__.partition("._")[0], cls.__name__), self.__getstate__()
