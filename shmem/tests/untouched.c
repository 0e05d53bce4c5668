/* A large array takes memory only where it is used: before, during and after the job, and in forks. */
#include <sys/mman.h>
#include <sys/wait.h>

#include "check.h"

static char array[256 * MIB];

static void check_resident_bytes(void)
{
    size_t page = sysconf(_SC_PAGESIZE), pages = sizeof array / page - 1, resident = 0;
    unsigned char *states = malloc(pages);
    CHECK(mincore(array + page - (uintptr_t)array % page, pages * page, states) == 0);
    FOR(i, pages)
        resident += states[i] & 1;
    free(states);
    /* A few huge pages. */
    CHECK(resident * page <= 16 * MIB);
}

static void check_with_child(char middle)
{
    int status;
    pid_t child = fork();
    CHECK(array[5] == 1 && array[sizeof array / 2] == middle && array[sizeof array - 1] == 3);
    check_resident_bytes();
    if (child == 0)
        _exit(0);
    CHECK(waitpid(child, &status, 0) == child && status == 0);
}

int main(void)
{
    array[5] = 1, array[sizeof array - 1] = 3;
    check_with_child(0);
    shmem_init();
    shmem_char_p(array + sizeof array / 2, 2, (shmem_my_pe() + 1) % shmem_n_pes());
    shmem_barrier_all();
    check_with_child(2);
    shmem_finalize();
    check_with_child(2);
}
