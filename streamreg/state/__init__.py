"""The state store, its declared schema, and its changelog."""
