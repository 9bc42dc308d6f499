from ..interface import Reader
from ..interface import Target

class ProtocolReader(Reader): ...

READER: Reader
TARGET: Target
