"""`accelerate` and `restore`, on small torchvision detectors with random weights."""
