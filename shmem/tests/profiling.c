/* A tool defines routines itself, and reaches the library's by their second names. */
#include <pshmem.h>

#include "check.h"

static int inits, puts_seen, additions, barriers, allocations;

void shmem_init(void)
{
    inits++;
    pshmem_init();
}

void shmem_long_put(long *dest, const long *source, size_t count, int pe)
{
    puts_seen++;
    pshmem_long_put(dest, source, count, pe);
}

void shmem_long_p(long *dest, long value, int pe)
{
    puts_seen++;
    pshmem_long_p(dest, value, pe);
}

long shmem_ctx_long_atomic_fetch_add(shmem_ctx_t ctx, long *dest, long value, int pe)
{
    additions++;
    return pshmem_ctx_long_atomic_fetch_add(ctx, dest, value, pe);
}

void shmem_barrier_all(void)
{
    barriers++;
    pshmem_barrier_all();
}

void *shmem_malloc(size_t bytes)
{
    allocations++;
    return pshmem_malloc(bytes);
}

int main(void)
{
    shmem_init();
    shmem_pcontrol(1);
    shmem_pcontrol(3, "a tool's own argument");
    int next = (pshmem_my_pe() + 1) % pshmem_n_pes();
    long *words = shmem_malloc(2 * sizeof *words), own[] = {4, 5};
    shmem_long_p(words, 0, next);
    shmem_fence();
    shmem_long_put(words, own, 1, next);
    shmem_put(words + 1, own + 1, 1, next);
    shmem_barrier_all();
    CHECK(shmem_atomic_fetch_add(SHMEM_CTX_DEFAULT, words, 10, next) == 4);
    shmem_barrier_all();
    CHECK(words[0] == 14 && words[1] == 5);
    shmem_free(words);
    shmem_finalize();
    /* The library's own barriers are not the program's. */
    CHECK(inits == 1 && allocations == 1 && puts_seen == 3 && additions == 1 && barriers == 2);
}
