"""Keeps the classes that users get, but that have no public name, where pickles look for them. It must never move."""

from ._buffer import MemoryInfo

__all__ = ["MemoryInfo"]
