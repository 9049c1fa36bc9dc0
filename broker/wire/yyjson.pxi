# Binds the functions of yyjson.pyi. The library's source comes from the package vtx-yyjson.

cdef extern from * nogil:
    """
    #define YYJSON_DISABLE_WRITER 1
    #define YYJSON_DISABLE_UTILS 1
    #define YYJSON_DISABLE_NON_STANDARD 1
    #define YYJSON_DISABLE_FAST_FP_CONV 1
    #define yyjson_api static
    #include "yyjson/yyjson.c"
    """
    ctypedef struct yyjson_val:
        pass
    ctypedef struct yyjson_doc
    ctypedef struct yyjson_alc:
        void* ctx
    enum: YYJSON_READ_INSITU, YYJSON_READ_NUMBER_AS_RAW
    bint yyjson_alc_pool_init(yyjson_alc*, void*, size_t)
    size_t yyjson_read_max_memory_usage(size_t, int)
    yyjson_doc* yyjson_read_opts(char*, size_t, int, yyjson_alc*, void*)
    yyjson_val* yyjson_doc_get_root(yyjson_doc*)
    bint yyjson_is_obj(yyjson_val*)
    yyjson_val* unsafe_yyjson_get_first(yyjson_val*)
    yyjson_val* unsafe_yyjson_get_next(yyjson_val*)
    size_t unsafe_yyjson_get_len(yyjson_val*)
    const char* unsafe_yyjson_get_str(yyjson_val*)
    int unsafe_yyjson_get_type(yyjson_val*)
    bint unsafe_yyjson_is_true(yyjson_val*)

cdef inline long read_object(Bytes text, Bytes memory) noexcept nogil:
    cdef long length = text.size
    cdef int flags = YYJSON_READ_INSITU | YYJSON_READ_NUMBER_AS_RAW
    text.append_number(0, 8)  # yyjson needs four bytes of padding, and our kernels eight
    cdef long needed = yyjson_read_max_memory_usage(length, flags)
    if memory.size < needed:
        memory.resize(needed)
    cdef yyjson_alc allocator
    yyjson_alc_pool_init(&allocator, memory.items, memory.size)
    cdef char* start = <char*>text.items
    cdef yyjson_val* root = yyjson_doc_get_root(yyjson_read_opts(start, length, flags, &allocator, NULL))
    return <long>root if yyjson_is_obj(root) else 0

cdef inline long nested_count(long owner) noexcept nogil:
    return unsafe_yyjson_get_next(<yyjson_val*>owner) - <yyjson_val*>owner

cdef inline long member_count(long owner) noexcept nogil:
    return unsafe_yyjson_get_len(<yyjson_val*>owner)

cdef inline long first_member(long owner) noexcept nogil:
    return <long>unsafe_yyjson_get_first(<yyjson_val*>owner)

cdef inline long next_member(long member) noexcept nogil:
    return <long>unsafe_yyjson_get_next(<yyjson_val*>member + 1)

cdef inline long name_start(Bytes text, long member) noexcept nogil:
    return unsafe_yyjson_get_str(<yyjson_val*>member) - <char*>text.items

cdef inline long name_length(long member) noexcept nogil:
    return unsafe_yyjson_get_len(<yyjson_val*>member)

cdef inline long read_value(Bytes text, long member, Member_p value) noexcept nogil:
    cdef yyjson_val* found = <yyjson_val*>member + 1
    value.kind, value.is_true = unsafe_yyjson_get_type(found), unsafe_yyjson_is_true(found)
    value.start, value.length = unsafe_yyjson_get_str(found) - <char*>text.items, unsafe_yyjson_get_len(found)
    return <long>found
