"""Tensor mathematics that knows nothing of operators or noise."""
