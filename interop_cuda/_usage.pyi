from typing import NamedTuple

class MemoryInfo(NamedTuple):
    in_use: int
    cached: int
    pinned: int

def memory_info() -> MemoryInfo: ...
def empty_cache() -> None: ...
