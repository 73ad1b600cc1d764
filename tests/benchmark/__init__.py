"""The benchmark, on tiny workloads. Nothing here depends on how fast anything is."""
