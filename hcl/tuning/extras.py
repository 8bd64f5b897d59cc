"""The libraries that only tuning needs."""

from __future__ import annotations

from importlib import import_module
from typing import Any

from hcl.ir.errors import HCLError


def optional(name: str, extra: str = "tune") -> Any:
    try:
        return import_module(name)
    except ImportError as error:
        raise HCLError(
            f"this needs {name.partition('.')[0]}, which cannot be imported ({error}); "
            f'install it with: pip install "hcl-dsl[{extra}]"'
        ) from None
