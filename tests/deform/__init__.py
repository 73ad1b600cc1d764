"""Tests of deformable attention and deformable convolution."""
