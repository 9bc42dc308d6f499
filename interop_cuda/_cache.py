"""Where the pickles of version 0.1 look for MemoryInfo."""

from ._buffer import MemoryInfo

__all__ = ["MemoryInfo"]
