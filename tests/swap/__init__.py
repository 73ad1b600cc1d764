"""A program for `torchvision.ops` runs with only its import changed."""
