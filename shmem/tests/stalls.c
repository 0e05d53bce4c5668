/* PE 0 waits for PE 1, in the way that the first argument names. The second says what PE 1 does:
 *
 *   hangs      nothing, ever
 *   finalizes  calls shmem_finalize, and exits returns from main without it
 *   vanishes   ends with status 0, and tells nobody
 *   is-late    ends the wait after a while, and then does so again
 *
 * Any further PE finalizes at once. It ends no wait, and causes no error. */
#include <pthread.h>

#include "check.h"

#define WAITS_IN(name) if (strcmp(wait, name) == 0)

static long flag, lock, sum, sync_array[SHMEM_BARRIER_SYNC_SIZE];
static shmem_team_t pair;

static void linger(void)
{
    nanosleep(&(struct timespec){.tv_nsec = 700000000}, NULL);
}

static void *raise_flag(void *unused)
{
    linger();
    shmem_long_atomic_inc(&flag, 0);
    return unused;
}

static void take_part(const char *wait, long round)
{
    bool is_waiter = shmem_my_pe() == 0;
    WAITS_IN("barrier") shmem_barrier_all();
    WAITS_IN("set") shmem_barrier(0, 0, 2, sync_array);
    WAITS_IN("team") shmem_team_sync(pair);
    WAITS_IN("reduction") shmem_long_sum_reduce(pair, &sum, &flag, 1);
    WAITS_IN("flag") is_waiter ? shmem_long_wait_until(&flag, SHMEM_CMP_GE, round) : shmem_long_atomic_inc(&flag, 0);
    WAITS_IN("lock") if (round == 1) is_waiter ? shmem_set_lock(&lock) : shmem_clear_lock(&lock);
    WAITS_IN("puts") for (;;) shmem_long_p(&flag, 1, 1);
    WAITS_IN("thread") if (is_waiter) {
        pthread_t thread;
        CHECK(pthread_create(&thread, NULL, raise_flag, NULL) == 0);
        shmem_long_wait_until(&flag, SHMEM_CMP_GE, round);
        CHECK(pthread_join(thread, NULL) == 0);
    }
}

int main(int argc, char **argv)
{
    CHECK(argc >= 3);
    const char *wait = argv[1], *partner = argv[2];
    int provided;
    shmem_init_thread(argc > 3 ? SHMEM_THREAD_MULTIPLE : SHMEM_THREAD_SINGLE, &provided);
    int me = shmem_my_pe();
    CHECK(shmem_team_split_strided(SHMEM_TEAM_WORLD, 0, 1, 2, NULL, 0, &pair) == 0);
    if (me == 1)
        shmem_set_lock(&lock);
    if (me < 2)
        shmem_team_sync(pair);
    shmem_barrier_all();

    for (long round = 1; round <= 2 && me < 2; round++) {
        if (me == 1) {
            while (strcmp(partner, "hangs") == 0)
                pause();
            if (strcmp(partner, "vanishes") == 0)
                _exit(0);
            if (strcmp(partner, "exits") == 0)
                return 0;
            if (strcmp(partner, "finalizes") == 0)
                break;
            linger();
        }
        take_part(wait, round);
        CHECK(strcmp(partner, "is-late") == 0 || strcmp(wait, "thread") == 0);
    }
    shmem_finalize();
}
