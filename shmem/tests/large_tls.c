/* More thread-local data than a default stack holds, which the library's and PMIx's threads get too. */
#include "check.h"

static _Thread_local volatile char large[12 * MIB];

int main(void)
{
    large[0] = 1;
    shmem_init();
    shmem_barrier_all();
    shmem_finalize();
    CHECK(large[0] == 1);
}
