"""The package's one exception."""

NOT_INITIALIZED = 3  # CUDA_ERROR_NOT_INITIALIZED


class CudaError(RuntimeError):
    """The error raised when CUDA is missing, or when a call of the driver or of NVRTC fails.

    Attributes:
        code: The status as a number, such as 2.
        name: The name of that status, such as "CUDA_ERROR_OUT_OF_MEMORY".

    Example:
        >>> try:
        ...     interop_cuda.empty(2**50, "uint8")
        ... except interop_cuda.CudaError as error:
        ...     print(error.code, error.name)
        2 CUDA_ERROR_OUT_OF_MEMORY
    """

    __module__ = "interop_cuda"

    def __init__(self, message: str, code: int = NOT_INITIALIZED, name: str = "CUDA_ERROR_NOT_INITIALIZED") -> None:
        super().__init__(message)
        self.code = code
        self.name = name
