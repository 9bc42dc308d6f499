"""All that differs between operating systems and processors, except the kernels. The headers serve C and Cython."""
