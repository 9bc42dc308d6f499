"""The public `to`, `to_like` and `to_torch`, as Python that torch.compile can trace, in front of the compiled ones."""
