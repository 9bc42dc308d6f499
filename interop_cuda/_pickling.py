"""Keeps the classes that users get, but that have no public name, where pickles look for them. It must never move."""

import sys

from ._buffer import MemoryInfo

__all__ = ["MemoryInfo"]

# The pickles of version 0.1 know this module by another name.
sys.modules["interop_cuda._cache"] = sys.modules[__name__]
