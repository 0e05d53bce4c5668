/* The last PE ends the job with the given status, while the others compute, wait or read. What each
 * has printed is still in its buffer, and the last PE's exit handler takes its time. With a second
 * argument it never ends. */
#include "check.h"

static bool is_stuck;

static void say_farewell(void)
{
    while (is_stuck)
        pause();
    sleep(1);
    printf("last words\n");
}

int main(int argc, char **argv)
{
    CHECK(argc >= 2);
    is_stuck = argc > 2;
    int silence[2];
    CHECK(setvbuf(stdout, NULL, _IOFBF, BUFSIZ) == 0 && pipe(silence) == 0);
    atexit(say_farewell);
    shmem_init();
    int me = shmem_my_pe();
    printf("PE %d was here\n", me);
    shmem_barrier_all();
    if (me == shmem_n_pes() - 1) {
        dawdle();
        shmem_global_exit(atoi(argv[1]));
    } else if (me == 1) {
        shmem_barrier_all();
    } else if (me == 2) {
        /* It keeps the stream's lock, for which a flush must not wait. */
        fgetc(fdopen(silence[0], "r"));
    } else {
        for (;;)
            dawdle();
    }
    CHECK(!"a rank went on");
}
