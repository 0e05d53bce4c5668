/* MPI and OpenSHMEM in one program. Each letter of the argument is a step: M and S start them, and m
 * and s end them. Whatever has started is used after each step. */
#include <mpi.h>

#include "check.h"

static int own, sum;

int main(int argc, char **argv)
{
    CHECK(argc == 2);
    bool has_mpi = false, has_shmem = false;
    for (const char *step = argv[1]; *step; step++) {
        switch (*step) {
        case 'M': has_mpi = true, MPI_Init(NULL, NULL); break;
        case 'm': has_mpi = false, MPI_Finalize(); break;
        case 'S': has_shmem = true, shmem_init(); break;
        case 's': has_shmem = false, shmem_finalize(); break;
        }
        if (has_mpi) {
            MPI_Comm_rank(MPI_COMM_WORLD, &own);
            MPI_Allreduce(&own, &sum, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
            CHECK(sum == 1 && (!has_shmem || own == shmem_my_pe()));
        }
        if (has_shmem) {
            own = shmem_my_pe() + 1;
            shmem_int_sum_reduce(SHMEM_TEAM_WORLD, &sum, &own, 1);
            CHECK(sum == 3);
        }
    }
}
