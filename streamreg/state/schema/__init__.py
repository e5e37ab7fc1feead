"""The declared columns of all stored state.

A stored name never changes. Renaming a field in memory changes only `Column.attribute`. Any other
change needs a new component version and a migration: see `streamreg.state.migrations`.
"""
