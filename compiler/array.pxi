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

    cdef void grow(self, long needed) noexcept nogil:
        cdef long capacity = max(2 * self.size, needed, 64)
        cdef {item}* items = <{item}*>realloc(
            self.items if self.capacity else NULL, capacity * sizeof({item})
        )
        if items == NULL:
            fail(NO_MEMORY)
        if not self.capacity and self.size:
            memcpy(items, self.items, self.size * sizeof({item}))
        self.items, self.capacity = items, capacity

    cdef inline {item}* at(self, long place) noexcept nogil:
        if <unsigned long>place >= <unsigned long>self.size:
            fail(BAD_INDEX)
        return self.items + place

    cdef inline {value} get(self, long place) noexcept nogil:
        return self.at(place){read}

    cdef inline void put(self, long place, {value} item) noexcept nogil:
        self.at(place)[0] = item{stored}

    cdef inline void append(self, {value} item) noexcept nogil:
        cdef {item} copy = item{stored}  # it may be one of ours, which growing would move
        if self.size >= self.capacity:
            self.grow(self.size + 1)
        self.items[self.size] = copy
        self.size += 1

    cdef inline {item}* add(self) noexcept nogil:
        if self.size >= self.capacity:
            self.grow(self.size + 1)
        memset(self.items + self.size, 0, sizeof({item}))
        self.size += 1
        return self.items + self.size - 1

    cdef inline void extend(self, {array} other, long start, long stop) noexcept nogil:
        if start >= stop:
            return
        other.at(start)
        other.at(stop - 1)
        if self.size + stop - start > self.capacity:
            self.grow(self.size + stop - start)
        memcpy(self.items + self.size, other.items + start, (stop - start) * sizeof({item}))
        self.size += stop - start

    cdef inline void resize(self, long length) noexcept nogil:
        if length < 0:
            fail(BAD_INDEX)
        if length > self.size:
            if length > self.capacity:
                self.grow(length)
            memset(self.items + self.size, 0, (length - self.size) * sizeof({item}))
        self.size = length

    cdef inline bint equal(self, long place, {array} other, long other_place) noexcept nogil:
        return memcmp(self.at(place), other.at(other_place), sizeof({item})) == 0

    cdef inline void append_number(self, long number, long size) noexcept nogil:
        if <unsigned long>size > 8:
            fail(BAD_INDEX)
        if self.size + 8 > self.capacity:
            self.grow(self.size + 8)
        memcpy(self.items + self.size, &number, 8)
        self.size += size

    cdef inline long eight_at(self, long place) noexcept nogil:
        cdef long number
        if place < 0 or place > self.size - 8:
            fail(BAD_INDEX)
        memcpy(&number, self.items + place, 8)
        return number

    cdef inline void prefetch(self, long place) noexcept nogil:
        prefetch_memory(self.items + place)

    cdef inline bytes between(self, long start, long stop):
        if start >= stop:
            return b""
        if start < 0 or stop > self.size:
            raise IndexError
        return PyBytes_FromStringAndSize(<char*>(self.items + start), (stop - start) * sizeof({item}))

    cdef inline int write(self, bytes content) except -1:
        cdef long start = self.size, count = len(content) // sizeof({item})
        self.guarded_resize(start + count)
        memcpy(self.items + start, <char*>content, count * sizeof({item}))
