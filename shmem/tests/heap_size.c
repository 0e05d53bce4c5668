/* The heap holds as many bytes as the argument says, and not twice that. */
#include "check.h"

int main(int argc, char **argv)
{
    CHECK(argc == 2);
    size_t bytes = strtoull(argv[1], NULL, 10);
    shmem_init();
    int next = (shmem_my_pe() + 1) % shmem_n_pes();

    char *pieces[64];
    size_t count = 0;
    while ((pieces[count] = shmem_malloc(bytes / 16)) != NULL)
        CHECK(++count < 32);
    CHECK(count >= 15);
    CHECK(shmem_calloc(bytes, 1) == NULL && shmem_align(64, bytes) == NULL);
    CHECK(shmem_realloc(pieces[0], bytes) == NULL);
    FOR(parity, 2)
        for (size_t i = parity; i < count; i += 2)
            shmem_free(pieces[i]);

    /* The freed pieces have merged. */
    char *whole = shmem_malloc(bytes);
    CHECK(whole != NULL);
    shmem_char_p(whole + bytes - 1, 7, next);
    shmem_barrier_all();
    CHECK(whole[bytes - 1] == 7);

    /* Freed objects that are kept from reuse for a while take no room from the program. */
    shmem_free(whole);
    FOR(i, 1000) {
        long *small = shmem_malloc(bytes / 1024);
        shmem_long_p(small, i, next);
        shmem_free(small);
    }
    CHECK(shmem_malloc(64) != NULL && shmem_malloc(bytes - 8 * KIB) != NULL);
    shmem_finalize();
}
