"""`meterstream bill`: its terms, its sources of readings, the run itself, and its folder."""
