"""Whatever feeds the readings topic."""
