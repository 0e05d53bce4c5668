// Handlers for exit and fork that the program installs before shmem_init. With an argument, PE 0
// ends the job while the others compute.
#include <assert.h>
#include <pthread.h>
#include <shmem.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

static long *object;
static int is_child, is_aborting;

static void mark_child(void) { is_child = 1; }

static void clean_up(void) {
    // It would lose this PE's buffered line.
    if (is_aborting && shmem_my_pe() != 0) _exit(99);
    if (!is_aborting) shmem_barrier_all();
    shmem_free(object);
    shmem_finalize();
    printf("PE %d has cleaned up\n", shmem_my_pe());
}

int main(int count, char **arguments) {
    (void)arguments;
    atexit(clean_up);
    pthread_atfork(NULL, NULL, mark_child);
    shmem_init();
    object = shmem_malloc(sizeof *object);

    int status;
    pid_t child = fork();
    if (child == 0 && is_child) shmem_long_p(object, 1, 0);
    if (child == 0) _exit(0);
    assert(waitpid(child, &status, 0) == child && WEXITSTATUS(status) == 1 && !is_child);

    is_aborting = count > 1;
    printf("PE %d has started\n", shmem_my_pe());
    shmem_barrier_all();
    if (is_aborting && shmem_my_pe() == 0) shmem_global_exit(3);
    while (is_aborting) pause();
}
