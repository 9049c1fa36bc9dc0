"""The Faust app and its agents."""

WORKER_ENVIRONMENT = {
    # A step's frames are too small to share out: more threads only cost more. Add workers instead.
    "POLARS_MAX_THREADS": "2",
    "OPENBLAS_NUM_THREADS": "1",  # numpy would start a thread for each core, and we use none
    # Polars' allocator keeps one step's memory for the next, or the kernel would clear it again.
    "_RJEM_MALLOC_CONF": "narenas:1,dirty_decay_ms:3000",
}
