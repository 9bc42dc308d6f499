from typing import final

from typing_extensions import disjoint_base

from .devices import Device

@final
class Queue:
    @property
    def device(self) -> Device: ...

@disjoint_base
class Stream:
    def __init__(self, device: object = None) -> None: ...
    def __cuda_stream__(self) -> tuple[int, int]: ...
    @property
    def handle(self) -> int: ...
    def synchronize(self) -> None: ...

def queue_on(stream: object, device: Device | None) -> Queue: ...
