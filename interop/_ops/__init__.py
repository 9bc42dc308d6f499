"""One file an operation. Each checks its options and builds a Program."""
