"""Independent references that say what the library's results must be, one module for each area."""
