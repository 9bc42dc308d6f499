from .._array.tensor import Tensor
from .._plan.codes import CodeRows

def decode_codes(out: Tensor, rows: CodeRows, may_stream: bool) -> None: ...
