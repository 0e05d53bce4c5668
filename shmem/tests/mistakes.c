/* The last rank makes the mistake that the argument names, and the others wait for it. */
#include "check.h"

#define ON(mistake) if (strcmp(name, mistake) == 0)

static long word, gathered[4], sync_array[SHMEM_BARRIER_SYNC_SIZE];
static uint64_t signal;

static char *end_of_variables(void)
{
    char *end = (char *)&word;
    while (shmem_addr_accessible(end, 0))
        end++;
    return end;
}

static void make(const char *name, long *block, shmem_ctx_t of_one, shmem_team_t destroyed)
{
    int pes = shmem_n_pes();
    long on_stack = 0;
    ON("rank-too-high") shmem_long_p(&word, 1, pes);
    ON("rank-negative") shmem_long_atomic_fetch_add(block, 1, -1);
    ON("rank-outside-team") shmem_ctx_long_g(of_one, &word, 1);
    ON("root") shmem_long_broadcast(SHMEM_TEAM_WORLD, block, &word, 1, pes);
    ON("active-set") shmem_barrier(0, 0, pes + 1, sync_array);
    ON("stack") shmem_long_put(&on_stack, &word, 1, 0);
    ON("malloc") shmem_getmem(&on_stack, calloc(1, 8), 8, 0);
    ON("null") shmem_int_atomic_inc(NULL, 0);
    ON("past-the-end") shmem_putmem(&word, block, SIZE_MAX / 2, 0);
    ON("stride-past-the-end") shmem_long_iput(&word, block, (ptrdiff_t)1 << 40, 1, 2, 0);
    ON("no-object") shmem_long_p(block + MIB, 1, shmem_my_pe());
    ON("lock") shmem_set_lock(&on_stack);
    ON("unheld-lock") shmem_clear_lock(&word);
    ON("misaligned") shmem_long_atomic_inc((long *)((char *)block + 4), 0);
    ON("null-buffer") shmem_long_get(NULL, block, 1, 0);
    ON("invalid-context") shmem_ctx_long_p(SHMEM_CTX_INVALID, block, 1, 0);
    ON("small-past-the-end") shmem_putmem(end_of_variables() - 16, gathered, 17, 0);
    ON("free") shmem_free(&word);
    ON("alignment") shmem_align(24, 8);
    ON("comparison") shmem_long_wait_until(&word, 99, 0);
    ON("signal") shmem_long_put_signal(block, &word, 1, &signal, 1, 99, 0);
    ON("destroyed-team") shmem_team_sync(destroyed);
    ON("destroy-world") shmem_team_destroy(SHMEM_TEAM_WORLD);
    ON("exit") exit(3);
    ON("lone-barrier") shmem_barrier_all();
}

int main(int argc, char **argv)
{
    CHECK(argc == 2);
    const char *name = argv[1];
    int provided;
    ON("put-before-init") shmem_long_p(&word, 1, 0);
    ON("malloc-before-init") shmem_malloc(8);
    ON("query-before-init") shmem_my_pe();
    ON("thread-level") shmem_init_thread(99, &provided);
    /* With threads, even an active set of all PEs goes by its pSync. */
    shmem_init_thread(strstr(name, "set-") == name ? SHMEM_THREAD_MULTIPLE : SHMEM_THREAD_SINGLE, &provided);

    int pes = shmem_n_pes(), last = pes - 1;
    long *block = shmem_calloc(2, sizeof *block);
    shmem_team_t of_last, destroyed;
    shmem_ctx_t of_one;
    CHECK(shmem_team_split_strided(SHMEM_TEAM_WORLD, last, 1, 1, NULL, 0, &of_last) == 0);
    CHECK(shmem_team_split_strided(SHMEM_TEAM_WORLD, last, 1, 1, NULL, 0, &destroyed) == 0);
    shmem_team_destroy(destroyed);
    if (shmem_my_pe() == last) {
        CHECK(shmem_team_create_ctx(of_last, 0, &of_one) == 0);
        make(name, block, of_one, destroyed);
    }
    ON("lone-alignment") {
        /* The first PE must not take the last one's next allocation for this one. */
        CHECK(shmem_align(shmem_my_pe() == last ? 1024 * MIB : 64, 64) == NULL);
        shmem_malloc(64);
    }
    ON("set-sizes") shmem_fcollect64(gathered, block, 1 + shmem_my_pe(), 0, 0, pes, sync_array);
    ON("set-roots") shmem_broadcast64(gathered, block, 1, shmem_my_pe(), 0, 0, pes, sync_array);
    long *other = shmem_malloc(8);
    ON("free-different") shmem_free(shmem_my_pe() == last ? other : block);
    shmem_free(block);
    /* An object of the same size does not take the freed one's place. */
    CHECK(shmem_calloc(2, sizeof *block) != NULL);
    ON("free-twice") shmem_free(block);
    ON("realloc-freed") shmem_realloc(block, 64);
    ON("put-to-freed") shmem_long_p(block + 1, 1, 0);
    ON("get-from-freed") shmem_getmem(&word, block, sizeof word, 0);
    ON("atomic-on-freed") shmem_long_atomic_inc(block, 0);
    ON("wait-on-freed") shmem_long_wait_until(block, SHMEM_CMP_EQ, 0);
    shmem_finalize();
    ON("after-finalize") shmem_barrier_all();
    ON("get-after-finalize") shmem_long_g(&word, 0);
    ON("atomic-after-finalize") shmem_long_atomic_inc(&word, 0);
}
