"""Deformable attention and deformable convolution."""
