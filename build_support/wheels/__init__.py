"""`make wheels`: the manylinux wheels for x86-64, built on any Linux with conda-forge's tools."""
