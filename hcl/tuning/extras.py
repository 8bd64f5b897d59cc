"""The libraries that only tuning needs."""

from __future__ import annotations

import warnings
from importlib import import_module
from typing import Any

from hcl.support.errors import HCLError


def optional(name: str, extra: str = "tune") -> Any:
    try:
        with warnings.catch_warnings():
            # Optuna loads tqdm's widget for notebooks, which is not used here.
            warnings.filterwarnings("ignore", "IProgress not found")
            return import_module(name)
    except ImportError as error:
        raise HCLError(
            f"this needs {name.partition('.')[0]}, which cannot be imported ({error}); "
            f'install it with: pip install "hcl-dsl[{extra}]"'
        ) from None
