"""The error rates of the tests and intervals, on seeded simulated noise."""
