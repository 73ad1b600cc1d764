"""How the package survives a PyTorch whose private names have changed."""
