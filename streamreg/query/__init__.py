"""Snapshots, lists, predictions and history, read from committed state."""
