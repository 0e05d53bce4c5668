/* A part of shmem.h: small transfers and atomics on memory that is mapped here, without a call.
 * Whatever is unusual or wrong is left to the library's routine of the same name. Names that end in
 * `_` are not for programs. The structs are those of shmem/src/view.rs. */
#ifdef __GNUC__
#pragma GCC system_header

struct shmem_area_ {
    char *start;
    /* A word that starts below this offset is inside. */
    size_t limit;
};

struct shmem_peer_ {
    struct shmem_area_ heap, variables;
    /* Zero, or the offsets that its sleeping threads wait for: how many, above the first. */
    const uint64_t *watched;
};

/* The linker may put it among the program's variables, with which it shares no cache line. */
struct __attribute__((__aligned__(128))) shmem_view_ {
    /* Both are zero before shmem_init, after the end, and while a tool has to see every call. */
    unsigned pes, atomic_pes;
    const struct shmem_peer_ *peers;
    uintptr_t heap, variables;
    /* A bit for each 64 bytes of the heap that an object has. */
    const uint64_t *allocated;
};

/* A new layout gets a new name. */
extern __attribute__((__visibility__("default"))) struct shmem_view_ shmem_view_1_;
__attribute__((__cold__, __visibility__("default"))) void shmem_wake_(int, size_t, size_t);

/* Clang would take each routine for a recursive one, and in C++ it lets no tool define one again. */
#if defined(__OPTIMIZE__) && !defined(__OPTIMIZE_SIZE__) && !defined(SHMEM_NO_INLINE) && !defined(__clang__) && \
    !defined(__SANITIZE_THREAD__) && (defined(__x86_64__) || defined(__aarch64__))

/* Such a function is never compiled by itself. Its address is the library's, and a tool can define it again. */
#define SHMEM_INLINE_ extern __inline__ __attribute__((__gnu_inline__, __always_inline__))
#define SHMEM_RARELY_(condition) __builtin_expect(!!(condition), 0)
/* The compiler moves no access of the program's across it, as it would not across a call. */
#define SHMEM_ORDER_() __asm__ __volatile__("" : : : "memory")
#define SHMEM_BITS_(value) shmem_bits_(&(value), sizeof(value))
#define SHMEM_FROM_BITS_(type, bits) __extension__({ type typed_; __builtin_memcpy(&typed_, &(bits), sizeof typed_); typed_; })
/* The longest put or get that is inline. */
#define SHMEM_SMALL_ 256

enum shmem_op_ {
    shmem_fetch_op_, shmem_set_op_, shmem_compare_swap_op_, shmem_add_op_, shmem_and_op_, shmem_or_op_, shmem_xor_op_
};

struct shmem_place_ {
    char *address;
    size_t offset;
    const struct shmem_peer_ *peer;
};

SHMEM_INLINE_ uint64_t shmem_bits_(const void *value, size_t len) {
    uint64_t bits = 0;
    __builtin_memcpy(&bits, value, len);
    return bits;
}

/* Each function that gives an `int` says whether it has done its work. */
SHMEM_INLINE_ int shmem_find_(struct shmem_place_ *place, shmem_ctx_t ctx, int is_atomic, const void *address, size_t len, int pe) {
    const struct shmem_view_ *view = &shmem_view_1_;
    const struct shmem_area_ *area;
    size_t offset;
    SHMEM_ORDER_();
    /* The low byte of a context is its team. */
    if (SHMEM_RARELY_((uintptr_t)ctx % 256 != (uintptr_t)SHMEM_TEAM_WORLD)) return 0;
    if (SHMEM_RARELY_((unsigned)pe >= (is_atomic ? view->atomic_pes : view->pes))) return 0;
    place->peer = view->peers + (unsigned)pe;
    area = &place->peer->heap;
    offset = (uintptr_t)address - view->heap;
    if (__builtin_expect(offset < area->limit, 1)) {
        if (SHMEM_RARELY_(!(view->allocated[offset / 4096] >> offset / 64 % 64 & 1))) return 0;
        if (SHMEM_RARELY_(len > 8 && len - 7 > area->limit - offset)) return 0;
        place->address = area->start + offset;
    } else {
        area = &place->peer->variables;
        offset = (uintptr_t)address - view->variables;
        if (SHMEM_RARELY_(offset >= area->limit || (len > 8 && len - 7 > area->limit - offset))) return 0;
        place->address = area->start + offset;
    }
    place->offset = offset;
    return 1;
}

/* Wakes the threads that wait for what has been written. */
SHMEM_INLINE_ int shmem_written_(const struct shmem_place_ *place, size_t len, int pe) {
    uint64_t watched;
    SHMEM_ORDER_();
    watched = __atomic_load_n(place->peer->watched, __ATOMIC_RELAXED);
    if (SHMEM_RARELY_(watched) && SHMEM_RARELY_((uint32_t)(place->offset + len - 1 - watched) < (watched >> 32) + len - 1))
        shmem_wake_(pe, place->offset, len);
    return 1;
}

/* These two move 1, 2, 4 or 8 bytes in one access. Relaxed: the program orders a put. */
SHMEM_INLINE_ void shmem_store_(void *to, uint64_t bits, size_t len) {
    if (len == 8) __atomic_store_n((uint64_t *)to, bits, __ATOMIC_RELAXED);
    else if (len == 4) __atomic_store_n((uint32_t *)to, (uint32_t)bits, __ATOMIC_RELAXED);
    else if (len == 2) __atomic_store_n((uint16_t *)to, (uint16_t)bits, __ATOMIC_RELAXED);
    else __atomic_store_n((uint8_t *)to, (uint8_t)bits, __ATOMIC_RELAXED);
}

SHMEM_INLINE_ uint64_t shmem_load_(const void *from, size_t len) {
    if (len == 8) return __atomic_load_n((const uint64_t *)from, __ATOMIC_RELAXED);
    if (len == 4) return __atomic_load_n((const uint32_t *)from, __ATOMIC_RELAXED);
    if (len == 2) return __atomic_load_n((const uint16_t *)from, __ATOMIC_RELAXED);
    return __atomic_load_n((const uint8_t *)from, __ATOMIC_RELAXED);
}

SHMEM_INLINE_ void shmem_copy_(void *to, const void *from, size_t len) {
    /* Otherwise the compiler warns of the lengths that the program's buffer does not have. */
    __asm__("" : "+r"(to), "+r"(from));
    if (len <= 8 && !(len & (len - 1))) shmem_store_(to, shmem_load_(from, len), len);
    else __builtin_memmove(to, from, len);
}

SHMEM_INLINE_ int shmem_read_(void) {
    /* Keeps a get ahead of a later put. Its partner is a peer's fence, quiet or atomic. */
    __atomic_thread_fence(__ATOMIC_ACQUIRE);
    SHMEM_ORDER_();
    return 1;
}

SHMEM_INLINE_ int shmem_p_(shmem_ctx_t ctx, void *dest, uint64_t bits, size_t len, int pe) {
    struct shmem_place_ place;
    if (SHMEM_RARELY_(!shmem_find_(&place, ctx, 0, dest, len, pe))) return 0;
    shmem_store_(place.address, bits, len);
    return shmem_written_(&place, len, pe);
}

SHMEM_INLINE_ int shmem_g_(shmem_ctx_t ctx, uint64_t *bits, const void *source, size_t len, int pe) {
    struct shmem_place_ place;
    if (SHMEM_RARELY_(!shmem_find_(&place, ctx, 0, source, len, pe))) return 0;
    *bits = shmem_load_(place.address, len);
    return shmem_read_();
}

SHMEM_INLINE_ int shmem_put_(shmem_ctx_t ctx, void *dest, const void *source, size_t count, size_t size, int pe) {
    struct shmem_place_ place;
    if (count - 1 >= SHMEM_SMALL_ / size || !source || !shmem_find_(&place, ctx, 0, dest, count * size, pe)) return 0;
    shmem_copy_(place.address, source, count * size);
    return shmem_written_(&place, count * size, pe);
}

SHMEM_INLINE_ int shmem_get_(shmem_ctx_t ctx, void *dest, const void *source, size_t count, size_t size, int pe) {
    struct shmem_place_ place;
    if (count - 1 >= SHMEM_SMALL_ / size || !dest || !shmem_find_(&place, ctx, 0, source, count * size, pe)) return 0;
    shmem_copy_(dest, place.address, count * size);
    return shmem_read_();
}

/* Each releases this thread's earlier puts to a peer's wait, or to another of these. */
#define SHMEM_APPLY_(type) __extension__({ \
    type *word = (type *)(void *)place.address, operand = (type)value, found = (type)expected; \
    switch (op) { \
    case shmem_fetch_op_: found = __atomic_load_n(word, __ATOMIC_SEQ_CST); break; \
    case shmem_set_op_: found = __atomic_exchange_n(word, operand, __ATOMIC_SEQ_CST); break; \
    case shmem_add_op_: found = __atomic_fetch_add(word, operand, __ATOMIC_SEQ_CST); break; \
    case shmem_and_op_: found = __atomic_fetch_and(word, operand, __ATOMIC_SEQ_CST); break; \
    case shmem_or_op_: found = __atomic_fetch_or(word, operand, __ATOMIC_SEQ_CST); break; \
    case shmem_xor_op_: found = __atomic_fetch_xor(word, operand, __ATOMIC_SEQ_CST); break; \
    default: __atomic_compare_exchange_n(word, &found, operand, 0, __ATOMIC_SEQ_CST, __ATOMIC_SEQ_CST); \
    } \
    found; })

SHMEM_INLINE_ int shmem_atomic_(shmem_ctx_t ctx, uint64_t *old, const void *dest, size_t len, enum shmem_op_ op, uint64_t value, uint64_t expected, int pe) {
    struct shmem_place_ place;
    if (SHMEM_RARELY_((uintptr_t)dest % len || !shmem_find_(&place, ctx, 1, dest, len, pe))) return 0;
    *old = len == 8 ? SHMEM_APPLY_(uint64_t) : SHMEM_APPLY_(uint32_t);
    return op == shmem_fetch_op_ ? shmem_read_() : shmem_written_(&place, len, pe);
}

/* The bodies of the three forms of an atomic. `call` is the library's routine. */
#define SHMEM_TRY_(ctx, dest, op, value, expected) shmem_atomic_(ctx, &old, dest, sizeof *dest, op, value, expected, pe)
#define SHMEM_UPDATE_(call, ctx, dest, op, value) \
    uint64_t old; \
    if (!SHMEM_TRY_(ctx, dest, op, value, 0)) call
#define SHMEM_FETCH_(call, type, ctx, dest, op, value, expected) \
    uint64_t old; \
    return SHMEM_TRY_(ctx, dest, op, value, expected) ? SHMEM_FROM_BITS_(type, old) : call
#define SHMEM_START_(call, type, ctx, dest, op, value, expected) \
    uint64_t old; \
    if (fetch && SHMEM_TRY_(ctx, dest, op, value, expected)) *fetch = SHMEM_FROM_BITS_(type, old); \
    else call

@DEFINITIONS@
#endif
#endif
