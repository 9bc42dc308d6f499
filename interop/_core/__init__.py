"""The compiled core: one module a concept. Nothing here is public."""
