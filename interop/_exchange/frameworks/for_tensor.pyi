from ..interface import Reader, Target

class ProtocolReader(Reader): ...

READER: Reader
TARGET: Target
