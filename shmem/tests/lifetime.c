/* Globals before shmem_init, in a forked child and after shmem_finalize. */
#include <sys/wait.h>

#include "check.h"

static long early, late, large[MIB / sizeof(long)];

static void check_fork(int me, int next)
{
    int parent_has_written[2], status;
    char byte = 0;
    CHECK(pipe(parent_has_written) == 0);
    late = 1;
    pid_t child = fork();
    CHECK(child >= 0);
    if (child == 0) {
        CHECK(read(parent_has_written[0], &byte, 1) == 1);
        CHECK(early == 5 && late == 1 && large[COUNT(large) - 1] == 6);
        early = large[COUNT(large) - 1] = -1;
        /* It runs the handlers of exit, which must not finalize for the parent. */
        exit(0);
    }
    late = 100 + me;
    CHECK(write(parent_has_written[1], &byte, 1) == 1);
    CHECK(waitpid(child, &status, 0) == child && status == 0);
    CHECK(early == 5 && large[COUNT(large) - 1] == 6);
    CHECK(WEXITSTATUS(system("exit 3")) == 3);
    shmem_barrier_all();
    CHECK(shmem_long_g(&late, next) == 100 + next);
    shmem_barrier_all();
}

int main(void)
{
    early = 5;
    large[COUNT(large) - 1] = 6;
    int provided = -1, queried = -1;
    CHECK(shmem_init_thread(SHMEM_THREAD_SERIALIZED, &provided) == 0);
    shmem_query_thread(&queried);
    CHECK(provided >= SHMEM_THREAD_SERIALIZED && queried == provided);
    int me = shmem_my_pe(), pes = shmem_n_pes(), next = (me + 1) % pes;
    CHECK(shmem_long_g(&early, next) == 5 && shmem_long_g(large + COUNT(large) - 1, next) == 6);
    check_fork(me, next);

    if (me == 0)
        dawdle();
    /* Finalizing waits for every rank, and completes this. */
    shmem_long_p(&late, 200 + next, next);
    shmem_finalize();
    CHECK(early == 5 && late == 200 + me && large[COUNT(large) - 1] == 6);
}
