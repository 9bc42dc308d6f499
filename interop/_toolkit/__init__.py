"""Plain Python on top of the operations: `TensorBatch`, `TensorSpec`, and what the modules for files share."""
