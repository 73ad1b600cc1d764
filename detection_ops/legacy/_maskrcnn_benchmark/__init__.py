"""The functions that maskrcnn-benchmark and its forks find in their `_C`."""
