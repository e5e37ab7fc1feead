"""Input and output: Kafka and files."""
