/* The last rank ends the job with the given status, while the others compute or wait. */
#include "check.h"

int main(int argc, char **argv)
{
    CHECK(argc == 2);
    shmem_init();
    int me = shmem_my_pe();
    shmem_barrier_all();
    if (me == shmem_n_pes() - 1) {
        dawdle();
        /* It stays in the buffer unless the exit flushes it. */
        printf("last words\n");
        shmem_global_exit(atoi(argv[1]));
    } else if (me == 1) {
        shmem_barrier_all();
    } else {
        for (;;)
            dawdle();
    }
    CHECK(!"a rank went on");
}
