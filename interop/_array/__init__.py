"""The description of an array's memory: dtypes, axis labels, strides, Tensor, and the allocation of host arrays."""
