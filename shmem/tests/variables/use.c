/* Every kind of access to the executable's variables, whether or not they are mapped. */
#include "variables.h"

void use_variables(struct variables *at, bool are_mapped)
{
    shmem_init();
    int me = shmem_my_pe(), pes = shmem_n_pes();
    int next = (me + 1) % pes, previous = (me + pes - 1) % pes;
    bool is_near = shmem_team_n_pes(SHMEM_TEAM_SHARED) == pes;
    CHECK((shmem_ptr(at, next) != NULL) == (is_near && are_mapped));
    long *heap = shmem_calloc(COUNT(at->large), sizeof *heap), *own = malloc(sizeof at->large);
    uint64_t *heap_signal = shmem_calloc(1, sizeof *heap_signal);

    for (long round = 1; round <= 20; round++) {
        long mine[2] = {round + me, -round};
        FOR(i, COUNT(at->large))
            own[i] = round + i;
        shmem_long_put_nbi(at->large, own, COUNT(at->large), next);
        shmem_long_iput(at->data, mine, 2, 1, 2, next);
        shmem_long_atomic_add(&at->total, 1, 0);
        shmem_barrier_all();
        CHECK(at->data[0] == round + previous && at->data[2] == -round);
        CHECK(memcmp(at->large, own, sizeof at->large) == 0);
        shmem_long_get_nbi(mine, &at->total, 1, 0);
        shmem_quiet();
        CHECK(mine[0] == round * pes);

        /* The data and its signal take different paths. */
        shmem_long_put_signal_nbi(heap, own, COUNT(at->large), &at->signal, 1, SHMEM_SIGNAL_ADD, next);
        shmem_long_put_signal_nbi(at->data + 1, &round, 1, heap_signal, 1, SHMEM_SIGNAL_ADD, next);
        shmem_signal_wait_until(&at->signal, SHMEM_CMP_EQ, round);
        CHECK(memcmp(heap, own, sizeof at->large) == 0);
        shmem_signal_wait_until(heap_signal, SHMEM_CMP_EQ, round);
        CHECK(at->data[1] == round);

        shmem_set_lock(&at->lock);
        shmem_long_p(at->data + 3, shmem_long_g(at->data + 3, 0) + 1, 0);
        shmem_clear_lock(&at->lock);
        if (me < 2)
            shmem_barrier(0, 0, 2, at->sync);
        shmem_barrier_all();
    }
    CHECK(shmem_long_g(at->data + 3, 0) == 20 * pes);
    free(own);
    shmem_finalize();
}
