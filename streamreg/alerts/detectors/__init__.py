"""Detectors, which turn rows or fits into signals for the alert state machine."""
