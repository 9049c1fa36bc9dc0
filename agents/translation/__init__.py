"""A worker's part in translating a topic that already exists."""
