"""Kafka: connection, topics, record formats and the embedded broker."""
