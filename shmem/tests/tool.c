/* A tool that is compiled apart from its program: it is preloaded, or linked with --wrap. */
#include <stdio.h>

#include <pshmem.h>

#ifdef WRAPS
#define shmem_long_p __wrap_shmem_long_p
#endif

void shmem_long_p(long *dest, long value, int pe)
{
    printf("the tool saw %ld\n", value);
    pshmem_long_p(dest, value, pe);
}
