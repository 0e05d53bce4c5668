/* The symmetric heap's routines. */
#include "interface.h"

/* Allocation ends in a barrier, so the block can be written to at once. */
static void check_is_symmetric(char *block, size_t bytes)
{
    CHECK(block != NULL && (uintptr_t)block % _Alignof(max_align_t) == 0);
    shmem_char_p(block + bytes - 1, sample(me, bytes), next);
    shmem_barrier_all();
    CHECK(block[bytes - 1] == sample(previous, bytes));
}

static bool is_filled(const char *block, size_t bytes, char value)
{
    return block[0] == value && memcmp(block, block + 1, bytes - 1) == 0;
}

static void check_blocks_are_apart(void)
{
    enum { BLOCKS = 48 };
    char *blocks[BLOCKS] = {0};
    size_t sizes[BLOCKS];
    /* Later rounds fill the holes that they make among the earlier blocks. */
    for (int step = 1; step <= 3; step++) {
        for (int i = 0; i < BLOCKS; i += step) {
            shmem_free(blocks[i]);
            sizes[i] = 1 + (i * step * 7919) % (i % 4 ? 200 : 30000);
            blocks[i] = shmem_malloc(sizes[i]);
            check_is_symmetric(blocks[i], sizes[i]);
            memset(blocks[i], i, sizes[i]);
        }
    }
    FOR(i, BLOCKS) {
        CHECK(is_filled(blocks[i], sizes[i], i));
        shmem_free(blocks[i]);
    }
}

static void check_calloc(void)
{
    char *dirty = shmem_malloc(7000);
    memset(dirty, 1, 7000);
    shmem_free(dirty);
    char *clean = shmem_calloc(1000, 7);
    CHECK(clean != NULL && is_filled(clean, 6999, 0));
    check_is_symmetric(clean, 7000);
    shmem_free(clean);
}

static void check_realloc(void)
{
    char *block = shmem_realloc(NULL, 100), *obstacle = shmem_malloc(100);
    CHECK(block != NULL && obstacle != NULL);
    memset(obstacle, 77, 100);
    shmem_barrier_all();
    /* It arrives before the block moves, as the call begins with a barrier. */
    char own[100];
    memset(own, me + 1, sizeof own);
    if (me == 0)
        dawdle();
    shmem_putmem(block, own, sizeof own, next);
    const size_t sizes[] = {101, 5000, MIB, 60, 70};
    FOR(i, COUNT(sizes)) {
        block = shmem_realloc(block, sizes[i]);
        check_is_symmetric(block, sizes[i]);
        CHECK(is_filled(block, i < 3 ? 100 : 59, previous + 1));
    }
    CHECK(shmem_realloc(block, SIZE_MAX / 2) == NULL && is_filled(block, 59, previous + 1));
    CHECK(shmem_realloc(block, 0) == NULL && is_filled(obstacle, 100, 77));
    shmem_free(obstacle);
}

static void check_align(void)
{
    char *offset = shmem_malloc(24);
    for (size_t alignment = sizeof(void *); alignment <= 2 * MIB; alignment *= 2) {
        char *block = shmem_align(alignment, 100);
        check_is_symmetric(block, 100);
        CHECK((uintptr_t)block % alignment == 0);
        shmem_free(block);
    }
    CHECK(shmem_align(4 * MIB, 100) == NULL);
    shmem_free(offset);
}

static void check_hints(void)
{
    const long hints[] = {0, SHMEM_MALLOC_ATOMICS_REMOTE, SHMEM_MALLOC_SIGNAL_REMOTE,
                          SHMEM_MALLOC_ATOMICS_REMOTE | SHMEM_MALLOC_SIGNAL_REMOTE};
    FOR(i, COUNT(hints)) {
        char *block = shmem_malloc_with_hints(40, hints[i]);
        check_is_symmetric(block, 40);
        shmem_free(block);
    }
}

static void check_extreme_sizes(void)
{
    /* These are no barriers, so one rank can call them alone. */
    if (me == 0) {
        CHECK(shmem_malloc(0) == NULL && shmem_align(64, 0) == NULL);
        CHECK(shmem_calloc(0, 8) == NULL && shmem_calloc(8, 0) == NULL);
        CHECK(shmem_malloc_with_hints(0, 0) == NULL);
        shmem_free(NULL);
    }
    volatile size_t most = SIZE_MAX;
    CHECK(shmem_malloc(most) == NULL && shmem_align(4096, most - 100) == NULL);
    CHECK(shmem_calloc(most / 2 + 2, 2) == NULL);
}

void check_heap(void)
{
    check_blocks_are_apart();
    check_calloc();
    check_realloc();
    check_align();
    check_hints();
    check_extreme_sizes();
}
