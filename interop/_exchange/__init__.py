"""Reads any array as a Tensor, and hands a Tensor to any framework."""
