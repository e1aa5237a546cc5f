"""The default allocator's memory: slabs of small blocks, and a bounded cache of large ones.

Note [Size classes]
A request is rounded up to a class, so that a freed block can serve the next like it. Small classes
are the multiples of 64 bytes; they are cut from slabs, with no header between them. Above those
there are eight classes to each doubling. A freed large block, or an emptied slab, waits in the
cache, whose links are stored inside the cached blocks. The oldest block is evicted first.
"""

from libc.stdint cimport intptr_t
from libc.stdlib cimport free
from posix.mman cimport MAP_ANON, MAP_FAILED, MAP_PRIVATE, PROT_READ, PROT_WRITE, mmap, munmap
from posix.stdlib cimport posix_memalign

cdef extern from *:
    """
    #include <sys/mman.h>
    #ifdef MADV_HUGEPAGE
    #define c10_ask_for_huge_pages(at, nbytes) madvise(at, nbytes, MADV_HUGEPAGE)
    #else
    #define c10_ask_for_huge_pages(at, nbytes)
    #endif
    #ifdef __SANITIZE_ADDRESS__
    #define C10_SANITIZED 1
    #else
    #define C10_SANITIZED 0
    #endif
    """
    void ask_for_huge_pages "c10_ask_for_huge_pages"(void* at, size_t nbytes)
    int leading_zeros "__builtin_clzll"(unsigned long long value)
    const bint SANITIZED "C10_SANITIZED"

cdef enum:
    SLAB_BYTES = 256 * 1024  # and its alignment, by which a block finds its slab
    HUGE_PAGE = 2 * 1024 * 1024
    SLAB_CLASS = 0
    CLASS_COUNT = 8 * 64
    DEFAULT_LIMIT = 512 * 1024 * 1024
    # What the cache may hold however little is in use.
    FREE_ALLOWANCE = 32 * 1024 * 1024


# A member of a circular list, or its head.
cdef struct Link:
    Link* previous
    Link* next


cdef struct Slab:
    Link with_room  # among the slabs of its size that have a block to give
    void* freed  # each freed block starts with the address of the next
    char* untouched
    int size
    int unused
    int capacity


cdef struct Waiting:
    Link in_class
    Link by_age
    int size_class


cdef struct Heap:
    Link slabs[SMALL_CLASSES]
    Link classes[CLASS_COUNT]
    Link ages
    int64_t cached
    int64_t limit
    int64_t lent  # large blocks and slabs in use
    int64_t most_lent

cdef Heap heap


class OutOfMemoryError(MemoryError, RuntimeError):
    """An allocation failed. Python programs expect a MemoryError, PyTorch ones a RuntimeError."""


cdef int refuse(int64_t nbytes) except -1:
    raise OutOfMemoryError(f"CPUAllocator: out of memory, asked for {nbytes} bytes")


cdef inline void push(Link* head, Link* link) noexcept:
    link.previous, link.next = head, head.next
    head.next.previous = link
    head.next = link


cdef inline void unlink(Link* link) noexcept:
    link.previous.next, link.next.previous = link.next, link.previous


# The system's memory

cdef inline int class_of(int64_t nbytes) noexcept:
    cdef int shift = 60 - leading_zeros(nbytes - 1)
    return 8 * shift + <int>((nbytes - 1) >> shift & 7)


cdef inline int64_t class_bytes(int size_class) noexcept:
    if size_class == SLAB_CLASS:
        return SLAB_BYTES
    return <int64_t>(9 + (size_class & 7)) << (size_class >> 3)


cdef char* map_aligned(int64_t nbytes, int64_t alignment) noexcept:
    cdef char* start = <char*>mmap(
        NULL, nbytes + alignment, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANON, -1, 0
    )
    if start == <char*>MAP_FAILED:
        return NULL
    cdef int64_t lead = -<intptr_t>start & (alignment - 1)
    if lead:
        munmap(start, lead)
    munmap(start + lead + nbytes, alignment - lead)
    return start + lead


cdef char* allocate_exactly(int64_t nbytes) noexcept:
    cdef void* data
    return NULL if posix_memalign(&data, ALIGNMENT, nbytes) else <char*>data


cdef void free_exactly(void* data, void* context) noexcept:
    free(data)


cdef char* obtain(int size_class) noexcept:
    cdef int64_t nbytes = class_bytes(size_class)
    if size_class == SLAB_CLASS:
        return map_aligned(nbytes, SLAB_BYTES)
    if nbytes < HUGE_PAGE:
        return allocate_exactly(nbytes)
    cdef char* data = map_aligned(nbytes, HUGE_PAGE)
    if data != NULL:
        ask_for_huge_pages(data, nbytes)
    return data


cdef void surrender(void* data, int size_class) noexcept:
    if size_class == SLAB_CLASS or class_bytes(size_class) >= HUGE_PAGE:
        munmap(data, class_bytes(size_class))
    else:
        free(data)


# The cache

cdef inline char* withdraw(Waiting* block) noexcept:
    unlink(&block.in_class)
    unlink(&block.by_age)
    heap.cached -= class_bytes(block.size_class)
    return <char*>block


cdef void trim(int64_t limit) noexcept:
    cdef Waiting* oldest
    while heap.cached > limit:
        oldest = <Waiting*>(heap.ages.previous - 1)  # `by_age` is the second link
        surrender(withdraw(oldest), oldest.size_class)


cdef char* take_large(int size_class) noexcept:
    cdef Link* waiting = &heap.classes[size_class]
    cdef char* data
    if waiting.next != waiting:
        data = withdraw(<Waiting*>waiting.next)
    else:
        # A program whose sizes drift would otherwise fill the cache with unusable blocks.
        trim(heap.most_lent + FREE_ALLOWANCE)
        data = obtain(size_class)
        if data == NULL:
            trim(0)
            data = obtain(size_class)
        if data == NULL:
            return NULL
    heap.lent += class_bytes(size_class)
    heap.most_lent = max(heap.most_lent, heap.lent)
    return data


cdef void give_to_system(void* data, void* context) noexcept:
    heap.lent -= class_bytes(<int><intptr_t>context)
    surrender(data, <int><intptr_t>context)


cdef void give_large(void* data, void* context) noexcept:
    cdef int size_class = <int><intptr_t>context
    cdef int64_t nbytes = class_bytes(size_class)
    cdef Waiting* block = <Waiting*>data
    if nbytes > heap.limit:
        give_to_system(data, context)
        return
    heap.lent -= nbytes
    block.size_class = size_class
    push(&heap.classes[size_class], &block.in_class)
    push(&heap.ages, &block.by_age)
    heap.cached += nbytes
    if heap.cached > heap.limit:
        trim(heap.limit)


# Slabs

cdef inline Link* slabs_for(int64_t nbytes) noexcept:
    return &heap.slabs[small_class(nbytes)]


cdef bint add_slab(int64_t nbytes) noexcept:
    cdef Slab* slab = <Slab*>take_large(SLAB_CLASS)
    if slab == NULL:
        return False
    slab.freed, slab.untouched = NULL, <char*>slab + ALIGNMENT
    slab.size = (nbytes + ALIGNMENT - 1) & -ALIGNMENT
    slab.unused = slab.capacity = (SLAB_BYTES - ALIGNMENT) // slab.size
    push(slabs_for(nbytes), &slab.with_room)
    return True


cdef void drop_slab(Slab* slab) noexcept:
    unlink(&slab.with_room)
    give_large(slab, <void*>SLAB_CLASS)


cdef inline char* take_small(int64_t nbytes) noexcept:
    cdef Link* slabs = slabs_for(nbytes)
    if slabs.next == slabs and not add_slab(nbytes):
        return NULL
    cdef Slab* slab = <Slab*>slabs.next
    cdef char* data = <char*>slab.freed
    if data != NULL:
        slab.freed = (<void**>data)[0]
    else:
        data = slab.untouched
        slab.untouched += slab.size
    slab.unused -= 1
    if not slab.unused:
        unlink(&slab.with_room)
    return data


cdef inline Slab* slab_of(void* data) noexcept:
    return <Slab*>(<intptr_t>data & -<intptr_t>SLAB_BYTES)


cdef void give_small(void* data, void* context) noexcept:
    cdef Slab* slab = slab_of(data)
    (<void**>data)[0] = slab.freed
    slab.freed = data
    slab.unused += 1
    if slab.unused == 1:
        push(slabs_for(slab.size), &slab.with_room)
    elif slab.unused == slab.capacity and slab.with_room.next != slab.with_room.previous:
        drop_slab(slab)  # a size's last slab stays, as a loop may make and drop one tensor


cdef int take_block(Allocation* block, int64_t nbytes) except -1:
    if not heap.limit or nbytes >> 56:
        # With no cache each block is the C library's own, so that sanitizers see each overrun.
        block.data, block.deleter = allocate_exactly(nbytes), free_exactly
    elif nbytes <= MAX_SMALL:
        block.data, block.deleter = take_small(nbytes), give_small
    else:
        block.context = <void*><intptr_t>class_of(nbytes)
        block.data, block.deleter = take_large(class_of(nbytes)), give_large
    return 0 if block.data != NULL else refuse(nbytes)


cdef bint block_suits(const Allocation* block, int64_t nbytes) noexcept:
    if nbytes <= MAX_SMALL:
        return block.deleter == give_small and 0 <= slab_of(block.data).size - nbytes < ALIGNMENT
    return block.deleter == give_large and <intptr_t>block.context == class_of(nbytes)


cdef Deleter uncached(Deleter deleter) noexcept:
    return give_to_system if deleter == give_large else deleter


cdef int64_t cached_bytes() noexcept:
    return heap.cached


cdef void release_cached() noexcept:
    cdef Link* link
    cdef Slab* slab
    for i in range(SMALL_CLASSES):
        link = heap.slabs[i].next
        while link != &heap.slabs[i]:
            slab, link = <Slab*>link, link.next
            if slab.unused == slab.capacity:
                drop_slab(slab)
    trim(0)
    heap.most_lent = heap.lent


cdef int64_t cache_limit() noexcept:
    return heap.limit


cdef void limit_cache(int64_t nbytes) noexcept:
    heap.limit = nbytes
    trim(nbytes)


cdef void make_empty(Link* heads, int count) noexcept:
    for i in range(count):
        heads[i].previous = heads[i].next = &heads[i]


make_empty(heap.slabs, SMALL_CLASSES)
make_empty(heap.classes, CLASS_COUNT)
make_empty(&heap.ages, 1)
heap.limit = 0 if SANITIZED else DEFAULT_LIMIT
