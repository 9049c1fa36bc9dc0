"""Settings that make a process of ours faster, mainly by reusing the memory that it frees.

Each step allocates and frees arrays of many megabytes. By default the allocators hand those back to
the kernel, which must then map and zero fresh pages for the next step.
"""

import ctypes
import os
import platform
import sys
import time
from threading import Thread

_JEMALLOC = "_RJEM_MALLOC_CONF"
# polars and numpy read these when they are first imported.
ENVIRONMENT = {
    # For the jemalloc inside polars: one heap, which keeps freed blocks of any size for 3 s.
    _JEMALLOC: "narenas:1,dirty_decay_ms:3000,oversize_threshold:0",
    "OPENBLAS_NUM_THREADS": "1",  # numpy would start a thread for each core, and we use none
}

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_MMAP_MAX, _M_ARENA_MAX = -1, -3, -4, -8
_NEVER = -1
_RELEASE_EVERY_S = 30


def tune_environment() -> None:
    """Call it before polars or numpy is imported. What the user has set wins."""
    # A parent that has imported polars passes this variable on. So add to it: later options win.
    options = filter(None, (ENVIRONMENT[_JEMALLOC], os.environ.get(_JEMALLOC)))
    os.environ[_JEMALLOC] = ",".join(options)
    for name, value in ENVIRONMENT.items():
        os.environ.setdefault(name, value)


def tune_process() -> None:
    """Call it only in a process of our own, never in a program that imports meterstream."""
    # A thread that comes back from polars or a kernel waits this long for the GIL, and not 5 ms.
    sys.setswitchinterval(0.001)
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_ARENA_MAX, 1)  # a heap for each thread costs a worker 100 MB more
        mallopt(_M_MMAP_THRESHOLD, 32 << 20)
        mallopt(_M_TRIM_THRESHOLD, 128 << 20)


def keep_freed_memory() -> None:
    """For a worker, whose next step needs as much as its last. It is handed back every 30 s."""
    if platform.libc_ver()[0] != "glibc":
        return
    libc = ctypes.CDLL(None)
    libc.mallopt(_M_MMAP_MAX, 0)
    libc.mallopt(_M_TRIM_THRESHOLD, _NEVER)

    def release() -> None:
        while True:
            time.sleep(_RELEASE_EVERY_S)
            libc.malloc_trim(0)

    Thread(target=release, name="release-memory", daemon=True).start()
