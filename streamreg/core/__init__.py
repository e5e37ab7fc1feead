"""Arrays, timestamps, errors and compiled arithmetic that every layer uses."""
