"""Screening for a series in which a model pools the rows of several devices, its sources."""
