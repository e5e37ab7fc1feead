"""Commands that change series while the service runs, and the backfills that they cause."""
