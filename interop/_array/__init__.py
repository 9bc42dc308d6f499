"""Describes memory: dtypes, labels, strides, Tensor and new host arrays."""
