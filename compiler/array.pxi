# `metering.native.Array` in C, for one kind of item. The names in braces are filled in.

@cython.final
cdef class {array}:
    cdef {item}* items
    # Not `long`, as the items are, so the compiler knows that writing one leaves these alone.
    cdef long long size, capacity  # a capacity of 0 means that the items belong to `viewed`
    cdef object dtype
    cdef Py_buffer viewed

    def __cinit__(self, dtype, items=None):
        self.dtype = dtype
        if items is not None:
            if getattr(items, "dtype", dtype) != dtype:
                raise TypeError(f"an array of {{dtype}} was expected, not of {{items.dtype}}")
            PyObject_GetBuffer(items, &self.viewed, PyBUF_SIMPLE)
            self.items, self.size = <{item}*>self.viewed.buf, self.viewed.len // sizeof({item})

    def __dealloc__(self):
        PyBuffer_Release(&self.viewed)
        if self.capacity:
            free(self.items)

    def __getbuffer__(self, Py_buffer* view, int flags):
        PyBuffer_FillInfo(view, self, self.items, self.size * sizeof({item}), 0, flags)

    def numpy(self):
        return _numpy.frombuffer(self, self.dtype) if self.size else _numpy.empty(0, self.dtype)

    cdef int grow(self, long needed) except -1 nogil:
        cdef long capacity = max(2 * self.size, needed, 64)
        cdef {item}* items = <{item}*>realloc(
            self.items if self.capacity else NULL, capacity * sizeof({item})
        )
        if items == NULL:
            _fail_to_allocate()
        if not self.capacity and self.size:
            memcpy(items, self.items, self.size * sizeof({item}))
        self.items, self.capacity = items, capacity

    cdef inline {item}* at(self, long place) except NULL nogil:
        if <unsigned long>place >= <unsigned long>self.size:
            _fail_to_index(place)
        return self.items + place

    cdef inline {value} get(self, long place) except {failed} nogil:
        return self.at(place){read}

    cdef inline int put(self, long place, {value} item) except -1 nogil:
        self.at(place)[0] = item{stored}

    cdef inline int append(self, {value} item) except -1 nogil:
        cdef {item} copy = item{stored}  # it may be one of ours, which growing would move
        if self.size >= self.capacity:
            self.grow(self.size + 1)
        self.items[self.size] = copy
        self.size += 1

    cdef inline {item}* add(self) except NULL nogil:
        if self.size >= self.capacity:
            self.grow(self.size + 1)
        memset(self.items + self.size, 0, sizeof({item}))
        self.size += 1
        return self.items + self.size - 1

    cdef inline int extend(self, {array} other, long start, long stop) except -1 nogil:
        if start >= stop:
            return 0
        other.at(start)
        other.at(stop - 1)
        if self.size + stop - start > self.capacity:
            self.grow(self.size + stop - start)
        memcpy(self.items + self.size, other.items + start, (stop - start) * sizeof({item}))
        self.size += stop - start

    cdef inline int resize(self, long length) except -1 nogil:
        if length < 0:
            _fail_to_index(length)
        if length > self.size:
            if length > self.capacity:
                self.grow(length)
            memset(self.items + self.size, 0, (length - self.size) * sizeof({item}))
        self.size = length

    cdef inline bint equal(self, long place, {array} other, long other_place) except -1 nogil:
        return memcmp(self.at(place), other.at(other_place), sizeof({item})) == 0

    cdef inline bytes between(self, long start, long stop):
        if start >= stop:
            return b""
        self.at(stop - 1)
        return PyBytes_FromStringAndSize(<char*>self.at(start), (stop - start) * sizeof({item}))

    cdef inline int append_number(self, long number, long size) except -1 nogil:
        if <unsigned long>size > 8:
            _fail_to_index(size)
        if self.size + 8 > self.capacity:
            self.grow(self.size + 8)
        memcpy(self.items + self.size, &number, 8)
        self.size += size

    cdef inline long eight_at(self, long place) except? -9223372036854775807L nogil:
        cdef long number
        self.at(place + 7)
        memcpy(&number, self.at(place), 8)
        return number

    cdef inline int write(self, bytes content) except -1:
        cdef long start = self.size, count = len(content) // sizeof({item})
        if start + count > self.capacity:
            self.grow(start + count)
        self.size += count
        memcpy(self.items + start, <char*>content, count * sizeof({item}))
