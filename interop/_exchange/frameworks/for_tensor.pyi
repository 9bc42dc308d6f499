from ..framework import Framework

FRAMEWORK: Framework
