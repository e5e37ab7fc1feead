"""`OnlineOLS` and its results."""
