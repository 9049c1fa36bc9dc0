"""The Faust app and its agents."""

# A batch's frames are too small to share out: more threads only cost more. Add workers instead.
ONE_COMPUTING_THREAD = {"POLARS_MAX_THREADS": "1"}
