/* Times the case that the argument names, on two ranks of any OpenSHMEM from 1.4 on. */
#define _GNU_SOURCE
#include <shmem.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

#include "measure.h"

/* As in the `put-strided` case of `standpipe bench`. */
#define ELEMENTS 16384
#define STRIDE 2
#define BYTES (1 << 20)
#define WORDS (BYTES / sizeof(long))
#define PAGE 4096

static _Alignas(PAGE) long global[WORDS];
static long *source, *target;
/* Symmetric, and on the heap, where every implementation is at its fastest. */
static struct shared {
    long operations, term, sums[2];
    long sync[2][SHMEM_REDUCE_SYNC_SIZE], work[2][SHMEM_REDUCE_MIN_WRKDATA_SIZE + 1];
    double elapsed;
} *shared;
static int rank;
static bool is_collective;
static void (*operate)(long count);

static void require(bool holds)
{
    if (!holds)
        errx(1, "the data is wrong");
}

static void put_words(long count)
{
    long first = shared->operations + 1, *word = target;
    for (long i = 0; i < count; i++)
        shmem_long_p(word, first + i, 1);
    shmem_quiet();
}

static void get_words(long count)
{
    long sum = 0, *word = target;
    for (long i = 0; i < count; i++)
        sum += shmem_long_g(word, 1);
    require(sum == -count);
}

static void fetch_and_add(long count)
{
    long last = 0, *word = target;
    for (long i = 0; i < count; i++)
        last = shmem_long_atomic_fetch_add(word, 1, 1);
    require(last == shared->operations + count - 2);
}

static void put_strided(long count)
{
    for (long i = 0; i < count; i++) {
        shmem_long_iput(target, source, STRIDE, STRIDE, ELEMENTS, 1);
        /* Our blocking put returns once the data has arrived. */
        shmem_quiet();
    }
}

static void put_all(long count)
{
    for (long i = 0; i < count; i++) {
        shmem_putmem(target, source, BYTES, 1);
        shmem_quiet();
    }
}

static void barriers(long count)
{
    long total = shared->operations + count;
    shmem_long_p(target, total, 1 - rank);
    for (long i = 0; i < count; i++)
        shmem_barrier_all();
    require(*target == total);
}

static void sums(long count)
{
    for (long i = 0; i < count; i++) {
        /* Two sets of arrays in turn need no barrier between the sums. */
        int set = i % 2;
        shared->term = i + rank;
        shmem_long_sum_to_all(&shared->sums[set], &shared->term, 1, 0, 0, 2, shared->work[set],
                              shared->sync[set]);
        require(shared->sums[set] == 2 * i + 1);
    }
}

/* What a case leaves in each word of rank 1's target, which starts as -1. */
static long untouched(size_t at)
{
    (void)at;
    return -1;
}

static long counted(size_t at)
{
    return at == 0 ? shared->operations : -1;
}

static long added(size_t at)
{
    return at == 0 ? shared->operations - 1 : -1;
}

static long strided(size_t at)
{
    return at < ELEMENTS * STRIDE && at % STRIDE == 0 ? source[at] : -1;
}

static long copied(size_t at)
{
    return source[at];
}

static const struct work {
    const char *name;
    size_t bytes;
    void (*operate)(long count);
    long (*expected)(size_t at);
    bool is_collective, is_global;
} cases[] = {
    {"p", sizeof(long), put_words, counted},
    {"g", sizeof(long), get_words, untouched},
    {"p-global", sizeof(long), put_words, counted, .is_global = true},
    {"g-global", sizeof(long), get_words, untouched, .is_global = true},
    {"fetch-add", sizeof(long), fetch_and_add, added},
    {"put-strided", ELEMENTS * sizeof(long), put_strided, strided},
    {"put-heap", BYTES, put_all, copied},
    {"put-global", BYTES, put_all, copied, .is_global = true},
    {"barrier", 0, barriers, counted, .is_collective = true},
    {"sum", sizeof(long), sums, untouched, .is_collective = true},
};

static double batch(uint64_t count)
{
    double start = now_ns();
    operate(count);
    double elapsed = now_ns() - start;
    shared->operations += count;
    if (is_collective) {
        /* Both ranks must derive the same next count. */
        shared->elapsed = elapsed;
        shmem_barrier_all();
        elapsed = shmem_double_g(&shared->elapsed, 0);
        shmem_barrier_all();
    }
    return elapsed;
}

static const struct work *find(const char *name)
{
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++)
        if (strcmp(name, cases[i].name) == 0)
            return &cases[i];
    errx(2, "no case is named `%s`", name);
}

static void prepare(const struct work *work)
{
    source = aligned_alloc(PAGE, BYTES);
    long *heap = shmem_align(PAGE, BYTES);
    shared = shmem_calloc(1, sizeof *shared);
    if (source == NULL || heap == NULL || shared == NULL)
        errx(1, "out of memory");
    target = work->is_global ? global : heap;
    operate = work->operate;
    is_collective = work->is_collective;
    for (size_t i = 0; i < WORDS; i++) {
        source[i] = i + 1;
        target[i] = -1;
    }
    for (size_t i = 0; i < SHMEM_REDUCE_SYNC_SIZE; i++)
        shared->sync[0][i] = shared->sync[1][i] = SHMEM_SYNC_VALUE;
}

int main(int argc, char **argv)
{
    const struct work *work = find(argc == 2 ? argv[1] : "");
    shmem_init();
    rank = shmem_my_pe();
    pin_to_allowed_core(rank);
    prepare(work);
    shmem_barrier_all();

    double ns_per_op = rank == 0 || is_collective ? measure_ns_per_op(batch) : 0;
    shmem_barrier_all();
    if (rank == 1) {
        shared->operations = shmem_long_g(&shared->operations, 0);
        for (size_t i = 0; i < WORDS; i++)
            require(target[i] == work->expected(i));
    }
    shmem_barrier_all();
    if (rank == 0)
        report(work->name, work->bytes, ns_per_op);
    shmem_finalize();
}
