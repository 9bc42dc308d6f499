"""The package's one exception."""

NOT_INITIALIZED = 3


class CudaError(RuntimeError):
    """CUDA is missing or a call failed. `code` and `name` are the driver's, as in 2 and "CUDA_ERROR_OUT_OF_MEMORY"."""

    __module__ = "interop_cuda"

    def __init__(self, message: str, code: int = NOT_INITIALIZED, name: str = "CUDA_ERROR_NOT_INITIALIZED") -> None:
        super().__init__(message)
        self.code = code
        self.name = name
