/* SHMEM_THREAD_MULTIPLE: a thread that blocks in the library holds up no other. */
#include <pthread.h>

#include "check.h"

enum { THREADS = 3, ROUNDS = 50 };

static int me, pes, next;
static shmem_team_t teams[THREADS];
static long counter, flag, lock;

static void in_threads(int count, void *(*work)(void *))
{
    pthread_t threads[THREADS];
    FOR(i, count)
        CHECK(pthread_create(threads + i, NULL, work, (void *)(intptr_t)i) == 0);
    FOR(i, count)
        CHECK(pthread_join(threads[i], NULL) == 0);
    shmem_barrier_all();
}

/* Ranks start on different teams, so one lock around all collectives would deadlock. */
static void *reduce_on_own_team(void *argument)
{
    static long sources[THREADS], results[THREADS][ROUNDS][2];
    int thread = (intptr_t)argument;
    if (thread != me % THREADS)
        dawdle();
    FOR(round, ROUNDS) {
        long *result = results[thread][round], value = 1000 * thread + round;
        sources[thread] = value + me;
        CHECK(shmem_long_max_reduce(teams[thread], result, sources + thread, 1) == 0);
        CHECK(shmem_long_broadcast(teams[thread], result + 1, sources + thread, 1, 0) == 0);
        CHECK(result[0] == value + pes - 1 && result[1] == value);
        CHECK(shmem_team_sync(teams[thread]) == 0);
    }
    return NULL;
}

static void *split_own_team(void *argument)
{
    static int one = 1, counts[THREADS];
    int thread = (intptr_t)argument;
    FOR(round, 10) {
        shmem_team_t child;
        CHECK(shmem_team_split_strided(teams[thread], 0, 1, pes, NULL, 0, &child) == 0);
        CHECK(shmem_int_sum_reduce(child, counts + thread, &one, 1) == 0 && counts[thread] == pes);
        counts[thread] = 0;
        shmem_team_sync(child);
        shmem_team_destroy(child);
    }
    return NULL;
}

static void *count_and_copy(void *argument)
{
    static long cells[THREADS];
    int thread = (intptr_t)argument;
    shmem_ctx_t own;
    CHECK(shmem_ctx_create(SHMEM_CTX_PRIVATE, &own) == 0);
    FOR(round, ROUNDS * 4) {
        shmem_ctx_t ctx = round % 2 ? own : SHMEM_CTX_DEFAULT;
        long value = round * THREADS + thread;
        shmem_ctx_long_atomic_inc(ctx, &counter, 0);
        shmem_ctx_long_put_nbi(ctx, cells + thread, &value, 1, next);
        shmem_ctx_quiet(ctx);
        CHECK(shmem_ctx_long_g(ctx, cells + thread, next) == value);
    }
    shmem_ctx_destroy(own);
    return NULL;
}

/* No other rank enters the barrier until rank 0's second thread has put to it. */
static void *put_beside_barrier(void *is_second)
{
    if (!is_second) {
        if (me != 0)
            shmem_long_wait_until(&flag, SHMEM_CMP_EQ, 1);
        shmem_barrier_all();
    } else if (me == 0) {
        dawdle();
        FOR(pe, pes) {
            CHECK(shmem_long_atomic_fetch(&flag, pe) == 0);
            shmem_long_p(&flag, 1, pe);
        }
        shmem_quiet();
    }
    return NULL;
}

static void *wake_own_rank(void *is_second)
{
    if (is_second) {
        dawdle();
        shmem_long_atomic_set(&flag, 2, me);
    } else {
        shmem_long_wait_until(&flag, SHMEM_CMP_NE, 1);
        CHECK(flag == 2);
    }
    return NULL;
}

/* Rank 0 holds the lock until the second thread of every rank has reported. */
static void *put_beside_lock(void *is_second)
{
    static long reports;
    if (is_second) {
        dawdle();
        shmem_long_atomic_inc(&reports, 0);
        return NULL;
    }
    if (me == 0)
        shmem_long_wait_until(&reports, SHMEM_CMP_EQ, pes);
    else
        shmem_set_lock(&lock);
    CHECK(shmem_long_atomic_fetch(&reports, 0) == pes);
    shmem_clear_lock(&lock);
    return NULL;
}

/* A PE has one place in a lock's queue, which its threads share. */
static void *count_under_lock(void *unused)
{
    FOR(round, ROUNDS / 2) {
        if (round % 4 || shmem_test_lock(&lock))
            shmem_set_lock(&lock);
        shmem_long_p(&counter, shmem_long_g(&counter, 0) - 1, 0);
        shmem_clear_lock(&lock);
    }
    return unused;
}

int main(void)
{
    _Static_assert(SHMEM_THREAD_SINGLE < SHMEM_THREAD_FUNNELED &&
                       SHMEM_THREAD_FUNNELED < SHMEM_THREAD_SERIALIZED &&
                       SHMEM_THREAD_SERIALIZED < SHMEM_THREAD_MULTIPLE,
                   "the levels are in order");
    int provided = -1, queried = -1;
    CHECK(shmem_init_thread(SHMEM_THREAD_MULTIPLE, &provided) == 0);
    shmem_query_thread(&queried);
    CHECK(provided == SHMEM_THREAD_MULTIPLE && queried == provided);
    me = shmem_my_pe();
    pes = shmem_n_pes();
    next = (me + 1) % pes;
    FOR(i, THREADS)
        CHECK(shmem_team_split_strided(SHMEM_TEAM_WORLD, 0, 1, pes, NULL, 0, teams + i) == 0);

    in_threads(THREADS, reduce_on_own_team);
    in_threads(THREADS, split_own_team);
    in_threads(THREADS, count_and_copy);
    CHECK(shmem_long_g(&counter, 0) == pes * THREADS * ROUNDS * 4);
    in_threads(2, put_beside_barrier);
    in_threads(2, wake_own_rank);
    if (me == 0)
        shmem_set_lock(&lock);
    shmem_barrier_all();
    in_threads(2, put_beside_lock);
    in_threads(THREADS, count_under_lock);
    CHECK(shmem_long_g(&counter, 0) == pes * THREADS * (ROUNDS * 4 - ROUNDS / 2) && lock == 0);
    shmem_finalize();
}
