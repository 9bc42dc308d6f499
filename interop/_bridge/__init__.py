"""`bridge`, which calls one framework's function from another. torch.compile may trace this package, and `_traceable`.

The *caller* is the framework of the arguments and the results: see `in_torch`, `in_torch_compile` and `in_jax`.
The *callee* is the function's own: see `jax_callee`, `torch_callee` and `numpy_callee`. They meet in `calls`.
"""
