/* One-sided operations complete while their target makes no call of the library. */
#include <sched.h>

#include "interface.h"

enum { WORDS = 50000 };

struct board {
    uint64_t signal;
    long counter, ball, data[WORDS];
};

static void compute_until(const void *word, long value)
{
    /* Ranks may outnumber cores. */
    while (__atomic_load_n((const long *)word, __ATOMIC_ACQUIRE) != value)
        sched_yield();
}

static void visit(struct board *board, int pe)
{
    static long own[WORDS], back[WORDS];
    FOR(i, WORDS)
        own[i] = i + pe;
    shmem_long_put(board->data, own, WORDS, pe);
    shmem_quiet();
    shmem_long_get(back, board->data, WORDS, pe);
    CHECK(memcmp(back, own, sizeof own) == 0);
    shmem_long_iput(board->data, own + 1, 2, 2, 100, pe);
    shmem_quiet();
    shmem_long_iget(back, board->data, 1, 2, 100, pe);
    CHECK(back[99] == own[199] && shmem_long_g(board->data + 1, pe) == own[1]);
    CHECK(shmem_long_atomic_fetch_add(&board->counter, 5, pe) == 0);
    CHECK(shmem_ctx_long_atomic_compare_swap(context, &board->counter, 5, 6, in_context(pe)) == 5);
    shmem_long_put_signal(board->data, own, 1, &board->signal, 1, SHMEM_SIGNAL_SET, pe);
    shmem_quiet();
}

/* Older programs put and then spin on a volatile, so a put must leave without a further call. */
static void pass_ball(struct board *board)
{
    for (long lap = 1; lap <= 3; lap++) {
        if (me != 0)
            compute_until(&board->ball, lap);
        shmem_long_p(board->data, lap, next);
        shmem_long_p(&board->ball, lap, next);
        if (me == 0)
            compute_until(&board->ball, lap);
    }
}

void check_progress(void)
{
    struct board *board = area;
    memset(board, 0, sizeof *board);
    shmem_barrier_all();
    if (me == 0)
        FOR(pe, pes)
            visit(board, pe);
    compute_until(&board->signal, 1);
    CHECK(board->counter == 6 && board->data[WORDS - 1] == WORDS - 1 + me);
    shmem_barrier_all();
    pass_ball(board);
}
