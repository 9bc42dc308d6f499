"""Plain Python on top of the operations."""
