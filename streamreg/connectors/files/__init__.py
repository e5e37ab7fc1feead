"""File input for `fit` and `replay`: tables, and files with one message on each line."""
