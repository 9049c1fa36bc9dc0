"""Build-time only: turns the modules written with `metering/native.py` into C extensions."""
