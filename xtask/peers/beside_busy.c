/* Runs a command while one busy process runs on each core that is allowed. */
#define _GNU_SOURCE
#include <signal.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "measure.h"

int main(int argc, char **argv)
{
    cpu_set_t cores;
    if (argc < 2 || sched_getaffinity(0, sizeof cores, &cores) != 0)
        errx(2, "usage: beside_busy COMMAND...");
    pid_t parent = getpid(), children[CPU_SETSIZE + 1];
    int count = CPU_COUNT(&cores), status = 0;
    for (int i = 0; i <= count; i++) {
        if ((children[i] = fork()) < 0)
            err(1, "fork");
        if (children[i] != 0)
            continue;
        if (prctl(PR_SET_PDEATHSIG, SIGKILL) != 0 || getppid() != parent)
            _exit(1);
        if (i == count) {
            execvp(argv[1], argv + 1);
            err(1, "%s", argv[1]);
        }
        pin_to_allowed_core(i);
        for (;;) {}
    }
    waitpid(children[count], &status, 0);
    for (int i = 0; i < count; i++) {
        kill(children[i], SIGKILL);
        waitpid(children[i], NULL, 0);
    }
    return WIFEXITED(status) ? WEXITSTATUS(status) : 1;
}
