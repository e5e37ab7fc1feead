"""The commands that process a file: `fit` and `replay`."""
