"""Device memory, pinned memory, and the order of the work on them."""
