/* The `put-strided` case of `standpipe bench`, by OpenSHMEM's shmem_long_iput. */
#define _GNU_SOURCE
#include <shmem.h>
#include <stdlib.h>

#include "measure.h"

#define ELEMENTS 16384
#define STRIDE 2
#define WORDS (ELEMENTS * STRIDE)
#define PAGE 4096

static long *source, *target;

static double puts_batch(uint64_t count)
{
    double start = now_ns();
    for (uint64_t i = 0; i < count; i++) {
        shmem_long_iput(target, source, STRIDE, STRIDE, ELEMENTS, 1);
        /* Our blocking put returns once the data has arrived. */
        shmem_quiet();
    }
    return now_ns() - start;
}

static void check_landed(void)
{
    for (size_t i = 0; i < WORDS; i++)
        if (target[i] != (i % STRIDE == 0 ? source[i] : 0))
            errx(1, "a put left the wrong data");
}

int main(void)
{
    shmem_init();
    int rank = shmem_my_pe();
    pin_to_allowed_core(rank);
    source = aligned_alloc(PAGE, WORDS * sizeof *source);
    target = shmem_align(PAGE, WORDS * sizeof *target);
    if (source == NULL || target == NULL)
        errx(1, "out of memory");
    for (size_t i = 0; i < WORDS; i++) {
        source[i] = i + 1;
        target[i] = 0;
    }
    shmem_barrier_all();

    double ns_per_op = rank == 0 ? measure_ns_per_op(puts_batch) : 0;
    shmem_barrier_all();
    if (rank == 1)
        check_landed();
    shmem_barrier_all();
    if (rank == 0)
        report("put-strided", ELEMENTS * sizeof *source, ns_per_op);
    shmem_finalize();
}
