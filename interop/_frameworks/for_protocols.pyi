from .._core.framework import Framework

FRAMEWORK: Framework
