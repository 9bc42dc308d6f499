"""Lowers a Program to CUDA source, compiles it, and launches it."""
