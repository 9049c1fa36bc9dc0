"""Calendars, judging, consumption and totals. Pure: no I/O, no clock, no Kafka."""
