/* The ring of ring.h, by OpenSHMEM's put and wait. */
#define _GNU_SOURCE
#include <shmem.h>

#include "ring.h"

static long token;

static void pass_on(long lap)
{
    shmem_long_p(&token, lap, (shmem_my_pe() + 1) % shmem_n_pes());
    shmem_quiet();
}

static long take(long last)
{
    shmem_long_wait_until(&token, SHMEM_CMP_NE, last);
    return token;
}

int main(void)
{
    shmem_init();
    run_ring(shmem_my_pe());
    shmem_finalize();
}
