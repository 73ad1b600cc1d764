"""The benchmark: see `python benchmarks/run.py --help`."""
