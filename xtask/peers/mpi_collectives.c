/*
 * The cells of `collectives.h`, by MPI. Its uneven forms are told what they will receive.
 *
 * Usage: mpi_collectives [-i] [-w] [CELL...]
 *   -i    reduce in place, instead of from one buffer to another
 */
#define _GNU_SOURCE
#include <mpi.h>

#include "collectives.h"

#define TYPE MPI_DOUBLE
#define WORLD MPI_COMM_WORLD

static bool reduces_in_place;

static enum form form_of_reduction(enum pattern pattern)
{
    (void)pattern;
    return reduces_in_place ? IN_PLACE : PLAIN;
}

static void run_uneven(const struct call *call)
{
    int count = call->count, own = count + rank, root = call->root;
    int counts[RANKS] = {count, count + 1}, starts[RANKS] = {0, count};
    switch (call->pattern) {
    case GATHER:
        MPI_Gatherv(call->from, own, TYPE, call->into, counts, starts, TYPE, root, WORLD);
        break;
    case SCATTER:
        MPI_Scatterv(call->from, counts, starts, TYPE, call->into, own, TYPE, root, WORLD);
        break;
    case ALL_GATHER:
        MPI_Allgatherv(call->from, own, TYPE, call->into, counts, starts, TYPE, WORLD);
        break;
    default:
        MPI_Alltoallv(call->from, (int[]){own, own}, (int[]){0, own}, TYPE, call->into, counts,
                      starts, TYPE, WORLD);
    }
}

/* By default, an error ends the job. */
static void run(const struct call *call)
{
    if (call->form == UNEVEN)
        return run_uneven(call);
    int count = call->count, root = call->root;
    void *from = call->form == IN_PLACE ? MPI_IN_PLACE : call->from, *into = call->into;
    switch (call->pattern) {
    case BARRIER:
        MPI_Barrier(WORLD);
        break;
    case BROADCAST:
        MPI_Bcast(into, count, TYPE, root, WORLD);
        break;
    case GATHER:
        MPI_Gather(from, count, TYPE, into, count, TYPE, root, WORLD);
        break;
    case SCATTER:
        MPI_Scatter(from, count, TYPE, into, count, TYPE, root, WORLD);
        break;
    case ALL_GATHER:
        MPI_Allgather(from, count, TYPE, into, count, TYPE, WORLD);
        break;
    case ALL_TO_ALL:
        MPI_Alltoall(from, count, TYPE, into, count, TYPE, WORLD);
        break;
    case REDUCE:
        MPI_Reduce(rank == root ? from : call->from, rank == root ? into : NULL, count, TYPE,
                   MPI_SUM, root, WORLD);
        break;
    case ALL_REDUCE:
        MPI_Allreduce(from, into, count, TYPE, MPI_SUM, WORLD);
        break;
    case SCAN:
        MPI_Scan(from, into, count, TYPE, MPI_SUM, WORLD);
        break;
    case EXCLUSIVE_SCAN:
        MPI_Exscan(from, into, count, TYPE, MPI_SUM, WORLD);
        break;
    case REDUCE_SCATTER:
        MPI_Reduce_scatter_block(from, into, count, TYPE, MPI_SUM, WORLD);
        break;
    }
}

static void share_from_rank_0(double *value)
{
    MPI_Bcast(value, 1, TYPE, 0, WORLD);
}

int main(int argc, char **argv)
{
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(WORLD, &rank);
    reduces_in_place = argc > 1 && strcmp(argv[1], "-i") == 0;
    time_cells(argc - 1 - reduces_in_place, argv + 1 + reduces_in_place);
    return MPI_Finalize();
}
