"""Benchmarks on a real broker: `python -m benchmarks.race` and `python -m benchmarks.latency`."""
