"""Reads the state that release 0.1 stored, for a readings topic that can no longer replace it."""
