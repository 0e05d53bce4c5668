/* What fence, quiet, barrier and sync promise. */
#include "interface.h"

enum { WORDS = 40000, ROUNDS = 8 };

struct board {
    long flag, last, data[WORDS];
};

static long own[WORDS];

static void fill(long value)
{
    FOR(i, WORDS)
        own[i] = value;
}

static bool are_all(const long *data, long value)
{
    FOR(i, WORDS)
        if (data[WORDS - 1 - i] != value)
            return false;
    return true;
}

/* Large and small writes may take different paths, and the small must not overtake. */
static void check_fence(struct board *board, long round)
{
    shmem_ctx_t ctx = round % 2 ? context : SHMEM_CTX_DEFAULT;
    int target = round % 2 ? in_context(next) : next;
    fill(round);
    shmem_ctx_long_put_nbi(ctx, board->data, own, WORDS, target);
    shmem_ctx_long_p(ctx, &board->last, -1, target);
    round % 2 ? shmem_ctx_fence(ctx) : shmem_fence();
    shmem_ctx_long_atomic_set(ctx, &board->last, round, target);
    round % 2 ? shmem_ctx_fence(ctx) : shmem_fence();
    shmem_ctx_long_p(ctx, &board->flag, round, target);
    shmem_long_wait_until(&board->flag, SHMEM_CMP_EQ, round);
    CHECK(board->last == round && are_all(board->data, round));
}

/* After a quiet, a third rank finds the data at the target. */
static void check_quiet(struct board *board, long round)
{
    static long seen[WORDS];
    fill(round);
    shmem_long_put_nbi(board->data, own, WORDS, next);
    shmem_long_atomic_add(&board->last, 1, next);
    shmem_quiet();
    shmem_long_atomic_set(&board->flag, round, previous);
    shmem_long_wait_until(&board->flag, SHMEM_CMP_EQ, round);
    CHECK(shmem_long_atomic_fetch(&board->last, (next + 1) % pes) == round);
    shmem_long_get(seen, board->data, WORDS, (next + 1) % pes);
    CHECK(are_all(seen, round));
}

static void check_barrier_completes(struct board *board, long round)
{
    fill(round);
    shmem_long_put_nbi(board->data, own, WORDS, next);
    shmem_barrier_all();
    CHECK(are_all(board->data, round));
}

static void check_sync_waits(struct board *board, long round)
{
    if (me == round % pes)
        dawdle();
    board->flag = round;
    switch (round % 3) {
    case 0: shmem_sync_all(); break;
    case 1: CHECK(shmem_team_sync(SHMEM_TEAM_WORLD) == 0); break;
    default: CHECK(shmem_sync(SHMEM_TEAM_WORLD) == 0);
    }
    FOR(pe, pes)
        CHECK(shmem_long_g(&board->flag, pe) == round);
}

void check_ordering(void)
{
    void (*const checks[])(struct board *, long) = {check_fence, check_quiet,
                                                    check_barrier_completes, check_sync_waits};
    FOR(i, COUNT(checks)) {
        memset(area, 0, sizeof(struct board));
        shmem_barrier_all();
        FOR(round, ROUNDS) {
            checks[i](area, round + 1);
            settle();
        }
    }
}
