/* More thread-local data than a default stack holds, which the library's and PMIx's threads get too. */
#include <pthread.h>

#include "check.h"

static _Thread_local volatile char large[12 * MIB];

static void *use_stack(void *unused)
{
    volatile char frame[512 * KIB];
    for (size_t at = sizeof frame; at > 0; at -= KIB)
        frame[at - 1] = 1;
    return unused;
}

int main(void)
{
    pthread_t thread;
    large[0] = 1;
    shmem_init();
    /* PMIx's thread has the default stack, as this one does. It seldom uses much of it. */
    if (getenv("PMIX_NAMESPACE"))
        CHECK(pthread_create(&thread, NULL, use_stack, NULL) == 0 && pthread_join(thread, NULL) == 0);
    shmem_barrier_all();
    shmem_finalize();
    CHECK(large[0] == 1);
}
