"""Interval data: from the times that a file gives to each interval's start and end."""
