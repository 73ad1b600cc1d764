"""Runs detection frameworks on today's PyTorch, with nothing of theirs to compile."""

from detection_ops.legacy._install import install

__all__ = ["install"]
