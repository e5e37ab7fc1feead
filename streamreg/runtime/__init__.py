"""The daemon: its lifecycle, the stream task, checkpoints, repartitioning and health."""
