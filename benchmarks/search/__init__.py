"""A seeded random search for shapes on which detection_ops is slow: `python -m benchmarks.search`.

`shape` says what a shape is, and `roi`, `boxes` and `masks` define those of each op. `space` draws
them within the bound that `work` sets, `trial` times one, and `cli` reports the worst.
"""
