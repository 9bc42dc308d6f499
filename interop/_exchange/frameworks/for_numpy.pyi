from ..reader import Reader
from ..target import Target

READER: Reader
TARGET: Target
