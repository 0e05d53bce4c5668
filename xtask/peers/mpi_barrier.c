/* Times MPI_Barrier. */
#define _GNU_SOURCE
#include <mpi.h>

#include "measure.h"

static double barriers(uint64_t count)
{
    double start = now_ns();
    for (uint64_t i = 0; i < count; i++)
        MPI_Barrier(MPI_COMM_WORLD);
    double elapsed = now_ns() - start;
    /* Every rank must derive the same next count. */
    MPI_Bcast(&elapsed, 1, MPI_DOUBLE, 0, MPI_COMM_WORLD);
    return elapsed;
}

int main(int argc, char **argv)
{
    int rank;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    pin_to_allowed_core(rank);
    double ns_per_op = measure_ns_per_op(barriers);
    if (rank == 0)
        report("barrier", 0, ns_per_op);
    return MPI_Finalize();
}
