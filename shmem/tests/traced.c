/* An optimised program that knows of no tool. */
#include "check.h"

static long word;

int main(void)
{
    shmem_init();
    shmem_long_p(&word, 42, shmem_my_pe());
    CHECK(shmem_long_g(&word, shmem_my_pe()) == 42);
    printf("its puts are %s\n", shmem_view_1_.pes ? "inline" : "calls");
    shmem_finalize();
}
