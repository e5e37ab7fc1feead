"""Columns in, pending outputs out. Deterministic: time is an argument."""
