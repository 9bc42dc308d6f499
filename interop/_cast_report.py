"""Where the pickles of version 0.1 look for CastReport."""

from ._ops.cast_report import CastReport

__all__ = ["CastReport"]
