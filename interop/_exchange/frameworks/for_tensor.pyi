from ..framework import Framework

class Protocols(Framework): ...

FRAMEWORK: Framework
