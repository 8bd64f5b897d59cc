"""`import heterocl` is `import hcl`, and `heterocl.x` is the very same module as `hcl.x`."""

from __future__ import annotations

import importlib
import importlib.util
import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType

import hcl


class _Alias:
    """Finds and loads each submodule by handing over hcl's."""

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name.startswith("heterocl.") and importlib.util.find_spec(_real_name(name)) is not None:
            return ModuleSpec(name, self)  # type: ignore[arg-type]
        return None

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        sys.modules[module.__name__] = importlib.import_module(_real_name(module.__name__))


def _real_name(name: str) -> str:
    return "hcl" + name.removeprefix("heterocl")


sys.meta_path.insert(0, _Alias())
sys.modules[__name__] = hcl
