"""Adapts a module as soon as it is imported. It imports nothing itself, since some tests are about imports."""

import importlib.abc
import importlib.machinery
import sys


class _Hook(importlib.abc.MetaPathFinder):
    def __init__(self, name, adapt):
        self.name, self.adapt = name, adapt

    def find_spec(self, name, path, target=None):
        spec = importlib.machinery.PathFinder.find_spec(name, path) if name == self.name else None
        if spec is not None:
            execute = spec.loader.exec_module
            spec.loader.exec_module = lambda module: (execute(module), self.adapt(module))
        return spec


def once_imported(name, adapt):
    """Call `adapt` with the module `name`: now if it has been imported, and otherwise when it is."""
    if module := sys.modules.get(name):
        adapt(module)
    else:
        sys.meta_path.insert(0, _Hook(name, adapt))
