from typing import Any

import numpy as np

from interop import TensorBatch

from ._buffer import CudaBuffer

BATCH_RECORD: np.dtype[Any]

def export_batch(batch: TensorBatch, *, stream: object = None) -> CudaBuffer: ...
