"""One module a framework, each with a `FRAMEWORK` object. A module is loaded when its first array or name is met."""

# The module that reads the types of each top-level package. Every other type goes to `for_protocols`.
MODULE_BY_PACKAGE = {
    "numpy": "for_numpy",
    "torch": "for_torch",
    "jax": "for_jax",
    "jaxlib": "for_jax",
    "cupy": "for_cupy",
    "pyarrow": "for_arrow",
}
