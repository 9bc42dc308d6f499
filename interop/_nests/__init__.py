"""Walking and rebuilding containers of arrays, and `to`, which converts them."""
