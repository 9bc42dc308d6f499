"""All that differs between operating systems and processors, but for the kernels. The headers serve C and Cython."""
