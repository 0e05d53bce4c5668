/* Locks exclude, and their release completes what was done under them. */
#include "interface.h"

enum { TURNS = 30 };

struct guarded {
    long lock, other_lock, total;
};

static void check_exclusion(struct guarded *guarded)
{
    FOR(turn, TURNS) {
        if (turn % 5)
            shmem_set_lock(&guarded->lock);
        else
            while (shmem_test_lock(&guarded->lock)) {}
        shmem_long_p(&guarded->total, shmem_long_g(&guarded->total, pes - 1) + 1, pes - 1);
        shmem_clear_lock(&guarded->lock);
    }
    shmem_barrier_all();
    CHECK(shmem_long_g(&guarded->total, pes - 1) == TURNS * pes);
}

static void check_held_lock(struct guarded *guarded, int holder)
{
    if (me == holder)
        CHECK(shmem_test_lock(&guarded->lock) == 0);
    shmem_barrier_all();
    if (me != holder)
        CHECK(shmem_test_lock(&guarded->lock) == 1);
    shmem_set_lock(&guarded->other_lock);
    shmem_clear_lock(&guarded->other_lock);
    shmem_barrier_all();
    if (me == holder) {
        dawdle();
        shmem_long_p(&guarded->total, -holder, 0);
    } else {
        shmem_set_lock(&guarded->lock);
        CHECK(shmem_long_g(&guarded->total, 0) == -holder);
    }
    shmem_clear_lock(&guarded->lock);
    shmem_barrier_all();
}

static void check_lock_cleared_while_held(struct guarded *guarded)
{
    if (me == 0)
        shmem_set_lock(&guarded->lock);
    shmem_barrier_all();
    memset(guarded, 0, sizeof *guarded);
    shmem_barrier_all();
    check_exclusion(guarded);
}

void check_locks(void)
{
    memset(area, 0, sizeof(struct guarded));
    shmem_barrier_all();
    check_exclusion(area);
    FOR(holder, pes)
        check_held_lock(area, holder);
    check_lock_cleared_while_held(area);
}
