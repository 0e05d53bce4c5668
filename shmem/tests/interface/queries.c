/* What the library says of itself, of ranks and of addresses. */
#include "interface.h"

static void check_identity(void)
{
    int major, minor;
    char name[SHMEM_MAX_NAME_LEN];
    shmem_info_get_version(&major, &minor);
    CHECK(major == 1 && minor == 5 && SHMEM_MAJOR_VERSION == 1 && SHMEM_MINOR_VERSION == 5);
    memset(name, 'x', sizeof name);
    shmem_info_get_name(name);
    CHECK(name[0] != 0 && strcmp(name, SHMEM_VENDOR_STRING) == 0);
}

static void check_address(long *word)
{
    *word = 100 + me;
    shmem_barrier_all();
    CHECK(shmem_ptr(word, me) == word);
    FOR(pe, pes) {
        long *direct = shmem_ptr(word, pe);
        CHECK(shmem_addr_accessible(word, pe) == 1);
        if (shmem_team_translate_pe(SHMEM_TEAM_WORLD, pe, SHMEM_TEAM_SHARED) >= 0)
            CHECK(direct != NULL);
        CHECK(direct == NULL || *direct == 100 + pe);
    }
    shmem_barrier_all();
    long *direct = shmem_ptr(word, next);
    if (direct != NULL)
        *direct = -me;
    else
        shmem_long_p(word, -me, next);
    shmem_barrier_all();
    CHECK(*word == -previous);
    CHECK(!shmem_addr_accessible(word, pes) && !shmem_addr_accessible(word, -1));
}

void check_queries(void)
{
    check_identity();
    FOR(pe, pes)
        CHECK(shmem_pe_accessible(pe) == 1);
    CHECK(!shmem_pe_accessible(-1) && !shmem_pe_accessible(pes));

    static long in_static;
    long on_stack = 0, *private = calloc(1, sizeof *private), *on_heap = shmem_malloc(64);
    check_address(on_heap + 3);
    check_address(&in_static);
    CHECK(!shmem_addr_accessible(&on_stack, next) && !shmem_addr_accessible(private, next));
    CHECK(pes == 1 || shmem_ptr(&on_stack, next) == NULL);
    shmem_free(on_heap);
    free(private);
}
