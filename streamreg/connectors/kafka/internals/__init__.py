"""Every use of kafka-python's private members. They are why its version is pinned to 3.0."""
