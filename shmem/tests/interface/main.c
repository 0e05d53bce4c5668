/* Runs every topic, and prints what kind of job it was. An argument asks for thread support. */
#include "interface.h"

int me, pes, next, previous;
void *area;
shmem_ctx_t context;

_Alignas(16) char global_area[AREA_BYTES];
static bool is_context_reversed;

int in_context(int pe)
{
    return is_context_reversed ? pes - 1 - pe : pe;
}

void complete(void)
{
    shmem_ctx_quiet(context);
    shmem_quiet();
}

void settle(void)
{
    shmem_ctx_quiet(context);
    shmem_barrier_all();
}

static void check_team(shmem_team_t team, struct members members)
{
    if (team != SHMEM_TEAM_INVALID) {
        check_collectives(team, members);
        check_reductions(team, members);
    }
    shmem_barrier_all();
}

static void run_pass(void *memory, struct members some)
{
    area = memory;
    void (*const topics[])(void) = {
        check_transfers, check_sized_transfers, check_atomics,  check_waits,
        check_signals,   check_ordering,        check_progress, check_locks,
    };
    FOR(topic, COUNT(topics)) {
        topics[topic]();
        settle();
    }

    struct members all = {0, 1, pes}, all_but_first = {1, 1, pes - 1};
    shmem_team_t team = team_of(some);
    check_team(SHMEM_TEAM_WORLD, all);
    check_team(team, some);
    shmem_team_destroy(team);

    struct members active_sets[] = {all, own_parity(), all_but_first};
    FOR(set, COUNT(active_sets)) {
        if (index_of(active_sets[set], me) >= 0)
            check_active_set(active_sets[set]);
        shmem_barrier_all();
    }
}

int main(int argc, char **argv)
{
    (void)argv;
    int provided;
    if (argc > 1)
        CHECK(shmem_init_thread(SHMEM_THREAD_MULTIPLE, &provided) == 0);
    else
        shmem_init();
    me = shmem_my_pe();
    pes = shmem_n_pes();
    CHECK(0 <= me && me < pes && pes <= MOST_PES);
    next = (me + 1) % pes;
    previous = (me + pes - 1) % pes;

    check_queries();
    check_heap();
    check_globals();
    check_teams();
    check_contexts();
    prepare_active_sets();

    struct members reversed = {pes - 1, -1, pes}, even = {0, 2, (pes + 1) / 2};
    void *heap_area = shmem_malloc(AREA_BYTES);
    CHECK(heap_area != NULL && shmem_ctx_create(0, &context) == 0);
    run_pass(heap_area, reversed);
    shmem_ctx_destroy(context);

    /* With the ranks reversed, a routine that ignores its context's team hits the wrong one. */
    shmem_team_t team;
    CHECK(shmem_team_split_strided(SHMEM_TEAM_WORLD, pes - 1, -1, pes,
                                   &(shmem_team_config_t){.num_contexts = 1},
                                   SHMEM_TEAM_NUM_CONTEXTS, &team) == 0);
    CHECK(shmem_team_create_ctx(team, 0, &context) == 0);
    is_context_reversed = true;
    run_pass(global_area, even);

    if (me == 0)
        printf("%d ranks, %d in shared memory\n", pes, shmem_team_n_pes(SHMEM_TEAM_SHARED));
    shmem_finalize();
}
