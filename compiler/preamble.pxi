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

# A kernel holds nothing that needs cleaning up, so when one fails it jumps straight back to where
# other code called it. Passing an error up through each call would halve the kernels' speed.
cdef extern from * nogil:
    """
    #include <setjmp.h>
    static _Thread_local jmp_buf guard;
    static _Thread_local int failure;
    #define has_failed() _setjmp(guard)
    __attribute__((noreturn, cold, noinline)) static void fail(int why) {
        failure = why;
        _longjmp(guard, 1);
    }
    """
    int failure
    bint has_failed()
    void fail(int why) noexcept
    void prefetch_memory "__builtin_prefetch"(void*) noexcept

cdef enum:
    BAD_INDEX, NO_MEMORY, ZERO_DIVISOR

cdef int raise_failure() except -1 with gil:
    raise (IndexError, MemoryError, ZeroDivisionError)[failure]

ctypedef fused Divisor:
    long
    Wide

cdef inline Divisor nonzero(Divisor divisor) noexcept nogil:
    if divisor == 0:
        fail(ZERO_DIVISOR)
    return divisor

