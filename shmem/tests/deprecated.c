/* A program in the manner of SGI's SHMEM. It is C99, and never finalizes. */
#include <mpp/shmem.h>
#include <mpp/shmemx.h>

#include "check.h"

static void check_constants(void)
{
#define SAME(name) CHECK(_SHMEM_##name == SHMEM_##name)
    SAME(SYNC_VALUE), SAME(BARRIER_SYNC_SIZE), SAME(BCAST_SYNC_SIZE), SAME(COLLECT_SYNC_SIZE);
    SAME(REDUCE_SYNC_SIZE), SAME(REDUCE_MIN_WRKDATA_SIZE);
    SAME(MAJOR_VERSION), SAME(MINOR_VERSION), SAME(MAX_NAME_LEN);
    SAME(CMP_EQ), SAME(CMP_NE), SAME(CMP_LT), SAME(CMP_LE), SAME(CMP_GT), SAME(CMP_GE);
    CHECK(strcmp(_SHMEM_VENDOR_STRING, SHMEM_VENDOR_STRING) == 0);
}

int main(void)
{
    static long sync[_SHMEM_BARRIER_SYNC_SIZE], last;
    FOR(i, COUNT(sync))
        sync[i] = _SHMEM_SYNC_VALUE;
    start_pes(0);
    /* Further calls do nothing. */
    start_pes(0);
    int me = _my_pe(), pes = _num_pes(), next = (me + 1) % pes;
    CHECK(me == shmem_my_pe() && pes == shmem_n_pes());
    check_constants();

    long *block = shmalloc(sizeof *block), *aligned = shmemalign(4096, sizeof *aligned);
    CHECK(block != NULL && aligned != NULL && (uintptr_t)aligned % 4096 == 0);
    shmem_long_p(block, next, next);
    block = shrealloc(block, 100000);
    shmem_long_p(aligned, 7, next);
    shmem_quiet();
    shmem_sync(0, 0, pes, sync);

    shmem_set_cache_inv();
    shmem_set_cache_line_inv(block);
    shmem_clear_cache_inv();
    shmem_clear_cache_line_inv(block);
    shmem_udcflush();
    shmem_udcflush_line(block);
    CHECK(*block == me && *aligned == 7);
    shfree(block);
    shfree(aligned);

    /* The ranks that have left `main` still serve. */
    last = me;
    shmem_barrier_all();
    if (me == 0) {
        FOR(i, 10)
            dawdle();
        CHECK(shmem_long_g(&last, pes - 1) == pes - 1);
    }
    return 0;
}
