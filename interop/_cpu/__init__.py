"""The CPU's backend: lowers a Program to kernels, and runs them over tiles."""
