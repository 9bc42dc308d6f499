from ..reader import Reader
from ..target import Target

class Protocols(Reader): ...

READER: Reader
TARGET: Target
