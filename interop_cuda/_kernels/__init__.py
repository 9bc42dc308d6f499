"""The CUDA source that `_nvrtc.py` compiles."""
