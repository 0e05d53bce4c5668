/* MPI and OpenSHMEM in one program. Each letter of the argument is a step: M and S start them, and m
 * and s end them. Whatever has started is used after each step. OpenSHMEM reaches every PE only in the
 * step A, so that a rank first needs some addresses there. */
#include <mpi.h>

#include "check.h"

static int own, sum, size;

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
        case 'A':
            shmem_barrier_all();
            for (int pe = 0; pe < size; pe++)
                CHECK(shmem_int_g(&own, pe) == pe + 1);
            shmem_barrier_all();
            break;
        }
        if (has_mpi) {
            MPI_Comm_rank(MPI_COMM_WORLD, &own);
            MPI_Comm_size(MPI_COMM_WORLD, &size);
            MPI_Allreduce(&own, &sum, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
            CHECK(sum == size * (size - 1) / 2 && (!has_shmem || own == shmem_my_pe()));
        }
        if (has_shmem) {
            own = shmem_my_pe() + 1, size = shmem_n_pes();
            shmem_int_sum_reduce(SHMEM_TEAM_WORLD, &sum, &own, 1);
            CHECK(sum == size * (size + 1) / 2);
        }
    }
}
