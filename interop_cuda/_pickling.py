"""Where pickles look for the classes that reach users without having a public name. It must never move."""

from ._buffer import MemoryInfo

__all__ = ["MemoryInfo"]
