/* Built with and without SWAPPED, it makes executables of one size whose variables differ in place. */
#include "check.h"

#ifdef SWAPPED
static struct { long second, first; } pair;
#else
static struct { long first, second; } pair;
#endif

int main(void)
{
    shmem_init();
    shmem_long_p(&pair.first, 1, (shmem_my_pe() + 1) % shmem_n_pes());
    shmem_barrier_all();
    CHECK(pair.first == 1);
    shmem_finalize();
}
