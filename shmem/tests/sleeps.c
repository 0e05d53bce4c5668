/* PE 0 falls asleep in a wait, and every kind of write by PE 1 has to wake it. A plain store is
 * found after a nap. */
#include <pthread.h>
#include <sched.h>

#include "check.h"

enum { P, PUT, LONG_PUT, PUT_NBI, IPUT, LIBRARY_P, TEAM_P, ADD, SWAP_NBI, LIBRARY_ADD, SIGNAL, BY_POINTER, WAYS };
enum { WORDS = 100 };

static uint64_t global[WORDS];
static long asleep_in, woken_in, rounds;
static shmem_ctx_t of_team;

/* A sleeper sets it, and only a wake-up clears it. */
static uint64_t watched(void)
{
    return __atomic_load_n(shmem_view_1_.peers[0].watched, __ATOMIC_ACQUIRE);
}

static void *announce_sleep(void *unused)
{
    while (!watched())
        sched_yield();
    __atomic_store_n(&asleep_in, rounds, __ATOMIC_RELEASE);
    return unused;
}

static void write_last(uint64_t *words, int way)
{
    /* The library's own routines, which the compiler cannot inline. */
    void (*volatile p)(uint64_t *, uint64_t, int) = shmem_uint64_p, (*volatile add)(uint64_t *, uint64_t, int) = shmem_uint64_atomic_add;
    uint64_t *flag = words + WORDS - 1, data[WORDS] = {[WORDS - 1] = 1}, *one = data + WORDS - 1, old;
    switch (way) {
    case P: shmem_uint64_p(flag, 1, 0); break;
    case PUT: shmem_uint64_put(flag - 2, one - 2, 3, 0); break;
    case LONG_PUT: shmem_uint64_put(words, data, WORDS, 0); break;
    case PUT_NBI: shmem_putmem_nbi(flag, one, sizeof *one, 0); break;
    case IPUT: shmem_uint64_iput(flag - 2, one - 1, 2, 1, 2, 0); break;
    case LIBRARY_P: p(flag, 1, 0); break;
    case TEAM_P: shmem_ctx_uint64_p(of_team, flag, 1, 0); break;
    case ADD: shmem_uint64_atomic_inc(flag, 0); break;
    case SWAP_NBI: shmem_uint64_atomic_swap_nbi(&old, flag, 1, 0); break;
    case LIBRARY_ADD: add(flag, 1, 0); break;
    case SIGNAL: shmem_putmem_signal(words, data, 0, flag, 1, SHMEM_SIGNAL_SET, 0); break;
    default: __atomic_store_n((uint64_t *)shmem_ptr(flag, 0), 1, __ATOMIC_RELEASE);
    }
    shmem_ctx_quiet(of_team);
    shmem_quiet();
}

/* Returns true, on both PEs, if the write woke PE 0. */
static bool wakes(uint64_t *words, int way, bool is_mapped)
{
    pthread_t thread;
    rounds++;
    if (shmem_my_pe() == 0) {
        CHECK(pthread_create(&thread, NULL, announce_sleep, NULL) == 0);
        shmem_uint64_wait_until(words + WORDS - 1, SHMEM_CMP_EQ, 1);
        CHECK(pthread_join(thread, NULL) == 0);
    } else {
        while (shmem_long_g(&asleep_in, 0) != rounds)
            dawdle();
        if (is_mapped) {
            /* A write to the word beside it wakes nobody. */
            uint64_t before = watched();
            shmem_uint64_p(words + WORDS - 2, 0, 0);
            CHECK(before != 0 && watched() == before);
        }
        write_last(words, way);
    }
    shmem_barrier_all();
    if (shmem_my_pe() == 0) {
        woken_in = watched() ? 0 : rounds;
        shmem_uint64_atomic_set(words + WORDS - 1, 0, 0);
        CHECK(watched() == 0);
    }
    shmem_barrier_all();
    return shmem_long_g(&woken_in, 0) == rounds;
}

static void check_way(uint64_t *words, int way, bool is_mapped)
{
    /* At first PE 0 also polls, and then it may serve a message itself, with nobody to wake. */
    for (int tries = is_mapped ? 1 : 50; wakes(words, way, is_mapped) != (way != BY_POINTER);)
        CHECK(--tries > 0);
}

int main(void)
{
    shmem_team_t team;
    shmem_init();
    CHECK(shmem_n_pes() == 2 && shmem_view_1_.pes == 2);
    CHECK(shmem_team_split_strided(SHMEM_TEAM_WORLD, 0, 1, 2, NULL, 0, &team) == 0);
    CHECK(shmem_team_create_ctx(team, 0, &of_team) == 0);
    uint64_t *heap = shmem_calloc(WORDS, sizeof *heap);
    bool is_mapped = shmem_ptr(heap, 1 - shmem_my_pe()) != NULL;
    FOR(way, is_mapped ? WAYS : BY_POINTER) {
        check_way(heap, way, is_mapped);
        check_way(global, way, is_mapped);
    }
    shmem_finalize();
    CHECK(shmem_view_1_.pes == 0);
}
