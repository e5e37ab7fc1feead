"""Detectors turn rows into signals, and a state machine turns signals into alert transitions."""
