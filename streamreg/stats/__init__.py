"""Statistics as pure functions of arrays, with no I/O, clock, logging or configuration."""
