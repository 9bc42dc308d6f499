"""The CUDA source that `_jit/source.py` joins into kernels."""
