"""The Python interface, whose names the package offers at its top."""
