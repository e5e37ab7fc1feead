"""Decoders from message bytes to columns, with one module for each input format."""
