# cython: language_level=3, infer_types=True, auto_pickle=False
cimport cython
from cpython.buffer cimport PyBUF_SIMPLE, PyBuffer_FillInfo, PyBuffer_Release, PyObject_GetBuffer
from cpython.bytes cimport PyBytes_FromStringAndSize
from cpython.object cimport PyObject
from libc.stdlib cimport free, realloc
from libc.string cimport memcmp, memcpy, memset

import types as _types

import numpy as _numpy

# Cython knows no 128-bit type. It takes this one for a `long long`, which outranks our `long`.
cdef extern from *:
    ctypedef long long Wide "__int128"

cdef int _fail_to_index(long place) except -1 with gil:
    raise IndexError(place)

cdef int _fail_to_allocate() except -1 with gil:
    raise MemoryError

cdef extern from *:
    """
    #include <structmember.h>
    #define slot_offset(descriptor) (((PyMemberDescrObject*)(descriptor))->d_member->offset)
    """
    Py_ssize_t slot_offset(object)

@cython.final
cdef class Slot:
    cdef Py_ssize_t offset
    cdef object owner

    def __cinit__(self, owner, name):
        descriptor = getattr(owner, name)
        if not isinstance(descriptor, _types.MemberDescriptorType):
            raise TypeError(f"{name} is no slot of {owner}")
        self.owner, self.offset = owner, slot_offset(descriptor)

    cdef inline object of(self, instance):
        cdef PyObject* value = NULL
        if type(instance) is self.owner:
            value = (<PyObject**>(<char*><PyObject*>instance + self.offset))[0]
        if value == NULL:
            raise AttributeError(instance)
        return <object>value

