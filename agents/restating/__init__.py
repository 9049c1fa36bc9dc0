"""Computes state again under new rules, and publishes only the rows that this changes."""
