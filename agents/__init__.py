"""The Faust app and its agents."""

# A batch's frames are too small to share out: more threads only cost more. Add workers instead.
WORKER_ENVIRONMENT = {"POLARS_MAX_THREADS": "2"}
