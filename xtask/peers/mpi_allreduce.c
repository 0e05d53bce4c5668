/*
 * The `all-reduce` case of `standpipe bench`, by MPI_Allreduce.
 *
 * Usage: mpi_allreduce BYTES [-i]
 *   -i    in place, instead of from one buffer to another
 */
#define _GNU_SOURCE
#include <math.h>
#include <mpi.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

#include "measure.h"

#define PAGE 4096
/* Each sum in place doubles the data, which has to stay finite to be checked. */
#define SUMS_PER_FILL 960

static int rank, sums;
static size_t elements;
static bool in_place;
static double *terms, *results;

/* What a rank contributes at an index. The two ranks' add up to three times rank 0's. */
static double term(int of_rank, size_t index)
{
    return (of_rank + 1) * (index + 1);
}

static void fill(void)
{
    for (size_t i = 0; i < elements; i++)
        terms[i] = term(rank, i);
    sums = 0;
}

static void check(void)
{
    double factor = ldexp(3, in_place ? sums - 1 : 0);
    for (size_t i = 0; i < elements; i++)
        if (results[i] != factor * term(0, i))
            errx(1, "the sums differ");
}

static void sum_one_value(uint64_t step)
{
    *terms = term(rank, step);
    MPI_Allreduce(in_place ? MPI_IN_PLACE : terms, results, 1, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
    if (*results != 3 * term(0, step))
        errx(1, "the sum differs");
}

static void sum_all(void)
{
    if (in_place && sums == SUMS_PER_FILL) {
        check();
        fill();
    }
    MPI_Allreduce(in_place ? MPI_IN_PLACE : terms, results, elements, MPI_DOUBLE, MPI_SUM,
                  MPI_COMM_WORLD);
    sums++;
}

static double sums_batch(uint64_t count)
{
    double start = now_ns();
    for (uint64_t i = 0; i < count; i++)
        elements == 1 ? sum_one_value(i) : sum_all();
    double elapsed = now_ns() - start;
    /* Every rank must derive the same next count. */
    MPI_Bcast(&elapsed, 1, MPI_DOUBLE, 0, MPI_COMM_WORLD);
    return elapsed;
}

int main(int argc, char **argv)
{
    in_place = argc == 3 && strcmp(argv[2], "-i") == 0;
    size_t bytes = argc == 2 + in_place ? strtoul(argv[1], NULL, 10) : 0;
    elements = bytes / sizeof *terms;
    if (elements == 0)
        errx(2, "usage: mpi_allreduce BYTES [-i]");

    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    pin_to_allowed_core(rank);
    terms = aligned_alloc(PAGE, bytes);
    results = in_place ? terms : aligned_alloc(PAGE, bytes);
    fill();
    double ns_per_op = measure_ns_per_op(sums_batch);
    if (elements > 1)
        check();
    if (rank == 0)
        report("all-reduce", bytes, ns_per_op);
    return MPI_Finalize();
}
