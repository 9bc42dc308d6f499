"""Where the pickles of version 0.1 look for TensorSpec."""

from ._toolkit.spec import TensorSpec

__all__ = ["TensorSpec"]
