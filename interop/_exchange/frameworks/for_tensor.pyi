from ..reader import Reader
from ..target import Target

class ProtocolReader(Reader): ...

READER: Reader
TARGET: Target
