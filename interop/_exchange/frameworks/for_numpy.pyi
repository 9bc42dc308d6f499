from ..interface import Reader
from ..interface import Target

READER: Reader
TARGET: Target
