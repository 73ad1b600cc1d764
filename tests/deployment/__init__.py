"""The ops under each tool that captures, transforms or distributes a model."""
