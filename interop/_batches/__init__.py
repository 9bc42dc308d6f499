"""Several arrays as one: `stack`, `collate`, `TensorBatch` and `TensorSpec`."""
