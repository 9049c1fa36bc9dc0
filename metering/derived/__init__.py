"""What is worked out from the rows: totals, completeness, coarser windows and changes."""
