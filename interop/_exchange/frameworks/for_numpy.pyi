from ..interface import Reader, Target

READER: Reader
TARGET: Target
