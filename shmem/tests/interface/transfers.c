/* Put and get of every type: blocking, non-blocking, single, strided and with a signal. */
#include "interface.h"

enum { PUT = 1, PUT_NBI = 8, P = 15, IPUT = 17, SIGNAL = 30, SIGNAL_NBI = 35, CELLS = 40 };

/* What the puts of a rank leave in a cell. */
static int after_puts(int from, int cell)
{
    static const struct {
        int start, count, dest_stride, source_stride;
    } puts[] = {
        {PUT, 5, 1, 1},  {PUT_NBI, 6, 1, 1}, {P, 1, 1, 1},
        {IPUT, 4, 3, 2}, {SIGNAL, 3, 1, 1},  {SIGNAL_NBI, 4, 1, 1},
    };
    FOR(put, COUNT(puts))
        FOR(i, puts[put].count)
            if (cell == puts[put].start + i * puts[put].dest_stride)
                return sample(from, i * puts[put].source_stride);
    return UNTOUCHED;
}

/* What the gets leave in a cell, as each fetches what this rank put to the same cell. */
static int after_gets(int cell)
{
    if (cell >= IPUT && cell < IPUT + 8 && (cell - IPUT) % 2 == 0)
        return sample(me, cell - IPUT);
    return cell < IPUT ? after_puts(me, cell) : UNTOUCHED;
}

#define DEFINE(T, name, CALL, topic) \
    static void topic##_##name##_##CALL(void) \
    { \
        uint64_t *signal = area; \
        T *cells = (T *)(signal + 2), own[CELLS], back[CELLS]; \
        const T *constant = cells; \
        *signal = 100; \
        FOR(i, CELLS) { \
            cells[i] = back[i] = (T)UNTOUCHED; \
            own[i] = (T)sample(me, i); \
        } \
        shmem_sync_all(); \
        CALL(name, put, next, cells, own, 0); \
        CALL(name, put, next, cells + PUT, own, 5); \
        CALL(name, put_nbi, next, cells + PUT_NBI, own, 6); \
        CALL(name, p, next, cells + P, own[0]); \
        CALL(name, iput, next, cells + IPUT, own, 3, 2, 4); \
        CALL(name, put_signal, next, cells + SIGNAL, own, 3, signal, 1, SHMEM_SIGNAL_ADD); \
        CALL(name, put_signal_nbi, next, cells + SIGNAL_NBI, own, 4, signal, 2, SHMEM_SIGNAL_ADD); \
        settle(); \
        CHECK(*signal == 103); \
        FOR(i, CELLS) \
            CHECK(cells[i] == (T)after_puts(previous, i)); \
        CALL(name, get, next, back, constant + PUT, 0); \
        CALL(name, get, next, back + PUT, constant + PUT, 5); \
        CHECK(back[PUT + 4] == own[4]); \
        CALL(name, get_nbi, next, back + PUT_NBI, constant + PUT_NBI, 6); \
        back[P] = CALL(name, g, next, constant + P); \
        CHECK(CALL(name, g, next, cells) == (T)UNTOUCHED); \
        CALL(name, iget, next, back + IPUT, constant + IPUT, 2, 3, 4); \
        settle(); \
        FOR(i, CELLS) \
            CHECK(back[i] == (T)after_gets(i)); \
    }
IN_ALL_STYLES(RMA_TYPES, DEFINE, transfer)

void check_transfers(void)
{
    IN_ALL_STYLES(RMA_TYPES, RUN, transfer)
}
