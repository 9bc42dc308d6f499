"""Stand-ins for the CUDA builds of torch and CuPy, which cannot run on the simulated driver.

Each has just the names that interop uses, over one core with a current stream and a caching allocator.
"""
