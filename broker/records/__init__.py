"""Kafka records in bulk: their batches, the readings in them, and the rows that go into them."""
