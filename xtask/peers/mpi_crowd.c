/* The twin of `crowd barriers`: start, 100 barriers, exit. The caller times it. */
#include <mpi.h>

int main(int argc, char **argv)
{
    MPI_Init(&argc, &argv);
    for (int i = 0; i < 100; i++)
        MPI_Barrier(MPI_COMM_WORLD);
    return MPI_Finalize();
}
