"""A package that the pickles of version 0.1 name."""
