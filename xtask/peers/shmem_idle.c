/* Every PE but the first waits, in the way that the first argument names, while that one sleeps. It
 * reports the processor time of all their threads for each second of that, from when they began. */
#define _GNU_SOURCE
#include <shmem.h>
#include <string.h>
#include <unistd.h>

#include "measure.h"

#define SECONDS 2
#define WAITS_IN(name) if (strcmp(wait, name) == 0)

static long flag, lock;
static uint64_t signal_word;
static int process;

static double processor_ns(void)
{
    double total = 0;
    for (int pe = 1; pe < shmem_n_pes(); pe++) {
        clockid_t clock;
        struct timespec time;
        if (clock_getcpuclockid(shmem_int_g(&process, pe), &clock) != 0 || clock_gettime(clock, &time) != 0)
            errx(1, "PE %d has no clock here", pe);
        total += time.tv_sec * 1e9 + time.tv_nsec;
    }
    return total;
}

int main(int argc, char **argv)
{
    const char *wait = argc > 1 ? argv[1] : "";
    int provided;
    shmem_init_thread(argc > 2 ? SHMEM_THREAD_MULTIPLE : SHMEM_THREAD_SERIALIZED, &provided);
    process = getpid();
    if (shmem_my_pe() == 0)
        shmem_set_lock(&lock);
    shmem_barrier_all();
    if (shmem_my_pe() == 0) {
        double start = now_ns(), before = processor_ns();
        sleep(SECONDS);
        report(wait, 0, (processor_ns() - before) / (now_ns() - start) * 1e9);
        for (int pe = 1; pe < shmem_n_pes(); pe++)
            shmem_long_put_signal(&flag, &(long){1}, 1, &signal_word, 1, SHMEM_SIGNAL_SET, pe);
        shmem_clear_lock(&lock);
    } else WAITS_IN("flag") {
        shmem_long_wait_until(&flag, SHMEM_CMP_EQ, 1);
    } else WAITS_IN("signal") {
        shmem_signal_wait_until(&signal_word, SHMEM_CMP_EQ, 1);
    } else WAITS_IN("lock") {
        shmem_set_lock(&lock);
        shmem_clear_lock(&lock);
    } else if (strcmp(wait, "barrier") != 0) {
        errx(2, "no wait is named `%s`", wait);
    }
    shmem_barrier_all();
    shmem_finalize();
}
