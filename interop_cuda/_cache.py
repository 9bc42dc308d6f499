"""Keeps `MemoryInfo` where the pickles of version 0.1 look for it."""

from ._buffer import MemoryInfo

__all__ = ["MemoryInfo"]
