"""Finds how much memory this process can have."""

import math
import os
import sys
from contextlib import suppress
from pathlib import Path

# A container's own limit, under versions 2 and 1 of control groups.
_LIMIT_FILES = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


def usable_memory() -> float:
    """Return the bytes of memory that the machine has, or that its container may use, if that is less.

    It is infinite on Windows, which refuses an allocation that it cannot back. Other systems grant one, and kill the
    process when it uses the pages.
    """
    limit = math.inf
    if sys.platform != "win32":
        limit = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
        for path in _LIMIT_FILES:
            with suppress(OSError, ValueError):  # The file is absent, or says "max".
                limit = min(limit, int(Path(path).read_text()))
    return limit
