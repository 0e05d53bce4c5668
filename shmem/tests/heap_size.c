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
    shmem_finalize();
}
