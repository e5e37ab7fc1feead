"""The model setting `restart`, which empties a series' fit by rule."""
