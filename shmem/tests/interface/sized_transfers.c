/* Put and get by bytes and by the size of an element, from nothing to more than a megabyte. */
#include "interface.h"

#define PLAIN(routine, ...) shmem_##routine(__VA_ARGS__, next)
#define IN_CONTEXT(routine, ...) shmem_ctx_##routine(context, __VA_ARGS__, in_context(next))

enum { MARGIN = 16, UNTOUCHED_BYTE = 0xff, PERIOD = 251 };

static uint64_t *signal;
static unsigned char *cells, *own, *back;

static unsigned char byte_of(int pe, size_t at)
{
    return (at + 7 * pe) % PERIOD;
}

static void prepare(size_t bytes)
{
    shmem_sync_all();
    memset(cells - MARGIN, UNTOUCHED_BYTE, bytes + 2 * MARGIN);
    memset(back - MARGIN, UNTOUCHED_BYTE, bytes + 2 * MARGIN);
    *signal = 0;
    shmem_sync_all();
}

/* Whether these are a rank's elements, with the gaps and margins untouched. */
static bool holds(const unsigned char *data, int pe, size_t size, size_t count, size_t stride,
                  size_t source_stride)
{
    size_t bytes = size * count * stride;
    for (size_t element = 0; element < count; element++)
        for (size_t at = 0; at < size * stride; at++)
            if (data[element * stride * size + at] !=
                (at < size ? byte_of(pe, element * source_stride * size + at) : UNTOUCHED_BYTE))
                return false;
    FOR(i, MARGIN)
        if (data[-1 - i] != UNTOUCHED_BYTE || data[bytes + i] != UNTOUCHED_BYTE)
            return false;
    return true;
}

#define CONTIGUOUS(CALL, suffix, size, count, nbi) \
    prepare(size * count); \
    CALL(put##suffix##nbi, cells, own, count); \
    settle(); \
    CHECK(holds(cells, previous, size * count, 1, 1, 1)); \
    CALL(get##suffix##nbi, back, cells, count); \
    complete(); \
    CHECK(holds(back, me, size * count, 1, 1, 1)); \
    prepare(size * count); \
    CALL(put##suffix##_signal##nbi, cells, own, count, signal, 9, SHMEM_SIGNAL_SET); \
    CHECK(shmem_signal_wait_until(signal, SHMEM_CMP_NE, 0) == 9); \
    CHECK(holds(cells, previous, size * count, 1, 1, 1)); \
    complete();

#define STRIDED(CALL, bits, count) \
    prepare(bits / 8 * count * 3); \
    CALL(iput##bits, cells, own, 3, 2, count); \
    settle(); \
    CHECK(holds(cells, previous, bits / 8, count, 3, 2)); \
    CALL(iget##bits, back, cells, 2, 3, count); \
    CHECK(holds(back, me, bits / 8, count, 2, 2));

#define SIZED(CALL, bits) \
    CONTIGUOUS(CALL, bits, bits / 8, 7, ) \
    CONTIGUOUS(CALL, bits, bits / 8, 7, _nbi) \
    STRIDED(CALL, bits, 5)

#define ALL_SIZES(CALL) \
    SIZED(CALL, 8) SIZED(CALL, 16) SIZED(CALL, 32) SIZED(CALL, 64) SIZED(CALL, 128)

static void check_bytes(size_t bytes)
{
    CONTIGUOUS(PLAIN, mem, 1, bytes, )
    CONTIGUOUS(IN_CONTEXT, mem, 1, bytes, _nbi)
    if (bytes < MIB) {
        CONTIGUOUS(PLAIN, mem, 1, bytes, _nbi)
        CONTIGUOUS(IN_CONTEXT, mem, 1, bytes, )
    }
}

/* A blocking put has to be done with its source when it returns. */
static void check_source_is_free(size_t bytes)
{
    prepare(bytes);
    memcpy(back, own, bytes);
    shmem_putmem(cells, back, bytes, next);
    memset(back, 0, bytes);
    shmem_barrier_all();
    CHECK(holds(cells, previous, bytes, 1, 1, 1));
}

/* More at once than a runtime would keep descriptors for. */
static void check_many_in_flight(void)
{
    enum { PIECES = 2000, BYTES = 24 };
    prepare(PIECES * BYTES);
    FOR(i, PIECES)
        shmem_putmem_nbi(cells + i * BYTES, own + i * BYTES, BYTES, next);
    shmem_quiet();
    FOR(i, PIECES)
        shmem_getmem_nbi(back + i * BYTES, cells + i * BYTES, BYTES, next);
    shmem_quiet();
    CHECK(holds(back, me, BYTES, PIECES, 1, 1));
}

void check_sized_transfers(void)
{
    unsigned char *private = malloc(4 * MIB);
    CHECK(private != NULL);
    signal = area;
    cells = (unsigned char *)area + 2 * MARGIN;
    own = private;
    back = private + 2 * MIB;
    for (size_t at = 0; at < 2 * MIB - MARGIN; at++)
        own[at] = byte_of(me, at);

    ALL_SIZES(PLAIN)
    ALL_SIZES(IN_CONTEXT)
    STRIDED(PLAIN, 64, 20000)
    check_many_in_flight();
    check_source_is_free(40);
    check_source_is_free(MIB);

    cells += 3;
    back += 1;
    const size_t lengths[] = {0, 1, 8, 49, 4097, 70001, MIB + 5};
    FOR(i, COUNT(lengths))
        check_bytes(lengths[i]);
    free(private);
}
