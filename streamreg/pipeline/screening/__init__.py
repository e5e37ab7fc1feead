"""The first stage of a model, which sets aside duplicates, wrong clocks and gross values."""
