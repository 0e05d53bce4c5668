/* The ring of ring.h, among processes that block in pipes. With an argument they take the two cores
 * in turn, as the launcher has surplus ranks do. */
#define _GNU_SOURCE
#include <sys/wait.h>
#include <unistd.h>

#include "ring.h"

static int pipes[RING_RANKS][2], rank;

static void pass_on(long lap)
{
    if (write(pipes[(rank + 1) % RING_RANKS][1], &lap, sizeof lap) != sizeof lap)
        err(1, "write");
}

static long take(long lap)
{
    if (read(pipes[rank][0], &lap, sizeof lap) != sizeof lap)
        err(1, "read");
    return lap;
}

int main(int argc, char **argv)
{
    for (int i = 0; i < RING_RANKS; i++)
        if (pipe(pipes[i]) != 0)
            err(1, "pipe");
    for (int i = 1; i < RING_RANKS && rank == 0; i++) {
        pid_t child = fork();
        if (child < 0)
            err(1, "fork");
        rank = child == 0 ? i : 0;
    }
    if (argc > 1)
        pin_to_allowed_core(rank % 2);
    run_ring(rank);
    while (wait(NULL) > 0) {}
}
