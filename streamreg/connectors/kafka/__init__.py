"""Kafka clients for the service. Only `internals` uses kafka-python's private members."""
