"""The same regression, written for other stream processors."""
