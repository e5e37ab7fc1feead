"""Simulated sensors, processed either directly or through Kafka."""
