"""Turns the records of a topic that already exists into ours: see `docs/existing-topics.md`."""
