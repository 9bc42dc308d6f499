"""Where the pickles of version 0.1 look for TensorBatch."""

from ._toolkit.batch import TensorBatch

__all__ = ["TensorBatch"]
