"""Several arrays as one: `stack` and its padding, `TensorBatch` and `TensorSpec`."""
