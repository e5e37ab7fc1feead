"""Plots of a fit. Only `options` can be imported without loading matplotlib."""
