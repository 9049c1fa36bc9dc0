# cython: language_level=3, infer_types=True, auto_pickle=False
cimport cython
from cpython.buffer cimport PyBUF_SIMPLE, PyBuffer_FillInfo, PyBuffer_Release, PyObject_GetBuffer
from cpython.bytes cimport PyBytes_FromStringAndSize
from libc.stdlib cimport free, realloc
from libc.string cimport memcmp, memcpy, memset

import numpy as _numpy

# Cython knows no 128-bit type. It takes this one for a `long long`, which outranks our `long`.
cdef extern from *:
    ctypedef long long Wide "__int128"

cdef int _fail_to_index(long place) except -1 with gil:
    raise IndexError(place)

cdef int _fail_to_allocate() except -1 with gil:
    raise MemoryError

