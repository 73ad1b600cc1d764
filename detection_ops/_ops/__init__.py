"""The ops, by family. One file declares an op whole."""
