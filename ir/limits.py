"""How large a program and its files may be."""

from __future__ import annotations

import os
from functools import cache


@cache
def physical_memory() -> int:
    return os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
