/* On three PEs: neither a PE that is stopped, nor a thread that is stopped or waits in one context,
 * holds up another context or a non-blocking atomic. Where one does, the job hangs. */
#include <pthread.h>
#include <sched.h>
#include <semaphore.h>
#include <signal.h>

#include "check.h"

enum { STOPS = 20, ATOMICS = 50 };

static long process, counter, cells[2], is_frozen, served, is_done, has_begun;
static sem_t thawed;

#define LOAD(word) __atomic_load_n(&(word), __ATOMIC_ACQUIRE)
#define STORE(word, value) __atomic_store_n(&(word), value, __ATOMIC_RELEASE)

static void use(shmem_ctx_t ctx, long *cell, int pe)
{
    long value = shmem_ctx_long_atomic_fetch_inc(ctx, cell, pe) + 2;
    shmem_ctx_long_put_nbi(ctx, cell, &value, 1, pe);
    shmem_ctx_fence(ctx);
    shmem_ctx_quiet(ctx);
    CHECK(shmem_ctx_long_g(ctx, cell, pe) == value);
}

static void *use_until_done(void *ctx)
{
    do {
        use(ctx, cells, 1);
        STORE(has_begun, 1);
    } while (!LOAD(is_done));
    return NULL;
}

static void freeze(int number)
{
    (void)number;
    STORE(is_frozen, 1);
    while (sem_wait(&thawed) != 0) {}
    STORE(is_frozen, 0);
}

static pthread_t start_using(shmem_ctx_t ctx)
{
    pthread_t thread;
    is_done = has_begun = 0;
    CHECK(pthread_create(&thread, NULL, use_until_done, ctx) == 0);
    while (!LOAD(has_begun))
        sched_yield();
    return thread;
}

static void stop_using(pthread_t thread)
{
    STORE(is_done, 1);
    CHECK(pthread_join(thread, NULL) == 0);
}

/* Each time, PE 2 has to be served too. */
static void check_stopped_thread(shmem_ctx_t stopped, shmem_ctx_t other)
{
    static long round;
    pthread_t thread = start_using(stopped);
    FOR(i, STOPS) {
        dawdle();
        CHECK(pthread_kill(thread, SIGUSR1) == 0);
        while (!LOAD(is_frozen))
            sched_yield();
        use(other, cells + 1, 1);
        shmem_ctx_long_p(other, &served, ++round, 2);
        shmem_long_wait_until(&served, SHMEM_CMP_EQ, round);
        sem_post(&thawed);
        while (LOAD(is_frozen))
            sched_yield();
    }
    stop_using(thread);
}

static bool is_stopped(long pid)
{
    char path[64], state = 0;
    snprintf(path, sizeof path, "/proc/%ld/stat", pid);
    FILE *file = fopen(path, "r");
    CHECK(file && fscanf(file, "%*d %*s %c", &state) == 1 && fclose(file) == 0);
    return state == 'T';
}

static void check_stopped_pe(shmem_ctx_t waiting, shmem_ctx_t other)
{
    long pid = shmem_long_g(&process, 1), olds[ATOMICS], total = 0;
    pthread_t thread = start_using(waiting);
    CHECK(kill(pid, SIGSTOP) == 0);
    while (!is_stopped(pid))
        dawdle();
    dawdle();
    use(other, cells, 2);
    use(SHMEM_CTX_DEFAULT, cells, 2);
    FOR(i, ATOMICS) {
        olds[i] = -1;
        shmem_ctx_long_atomic_fetch_inc_nbi(other, olds + i, &counter, 1);
    }
    shmem_ctx_long_atomic_add(other, cells + 1, 0, 1);
    /* It does not wait for what the other contexts have in flight. */
    shmem_quiet();
    CHECK(kill(pid, SIGCONT) == 0);
    shmem_ctx_quiet(other);
    FOR(i, ATOMICS)
        total += 1L << olds[i];
    CHECK(total == (1L << ATOMICS) - 1);
    stop_using(thread);
}

int main(void)
{
    int provided;
    shmem_ctx_t own, of_team;
    shmem_team_t team;
    shmem_init_thread(SHMEM_THREAD_MULTIPLE, &provided);
    process = getpid();
    CHECK(shmem_n_pes() == 3 && shmem_team_split_strided(SHMEM_TEAM_WORLD, 0, 1, 3, NULL, 0, &team) == 0);
    if (shmem_my_pe() == 0) {
        CHECK(sem_init(&thawed, 0, 0) == 0);
        CHECK(sigaction(SIGUSR1, &(struct sigaction){.sa_handler = freeze}, NULL) == 0);
        /* Those that have been destroyed leave their places free. */
        FOR(i, 2 * STOPS + 1) {
            CHECK(shmem_ctx_create(0, &of_team) == 0);
            i == 0 ? (void)(own = of_team) : shmem_ctx_destroy(of_team);
        }
        CHECK(shmem_team_create_ctx(team, SHMEM_CTX_PRIVATE, &of_team) == 0);
        /* A first use connects, which takes UCX's own locks. */
        FOR(pe, 3) {
            use(own, cells, pe);
            use(of_team, cells, pe);
            use(SHMEM_CTX_DEFAULT, cells, pe);
        }
        check_stopped_thread(own, SHMEM_CTX_DEFAULT);
        check_stopped_thread(SHMEM_CTX_DEFAULT, of_team);
        check_stopped_thread(of_team, own);
        check_stopped_pe(own, of_team);
    } else if (shmem_my_pe() == 2) {
        FOR(i, 3 * STOPS) {
            shmem_long_wait_until(&served, SHMEM_CMP_EQ, i + 1);
            CHECK(shmem_long_atomic_fetch_inc(&served, 0) == i);
        }
    }
    shmem_barrier_all();
    shmem_finalize();
}
