/* Every kind of global is symmetric, and has the value that the program gave it. */
#include "interface.h"

long initialised[3] = {11, 12, 13};
long zeroed[3];
static long in_file[3] = {21, 22, 23};
const long constant[3] = {31, 32, 33};
/* The loader writes this one, so it differs between PEs. */
const struct {
    const long *pointer;
    long number;
} relocated = {constant, 41};

static void check_variable(long *variable, long middle)
{
    CHECK(shmem_long_g(variable + 1, next) == middle);
    shmem_long_p(variable, me, next);
    shmem_long_atomic_set(variable + 2, me, previous);
    shmem_barrier_all();
    CHECK(variable[0] == previous && variable[1] == middle && variable[2] == next);
}

static void check_constants(void)
{
    static long told[3];
    long back[3];
    shmem_long_get(back, constant, 3, next);
    CHECK(back[0] == 31 && back[2] == 33);
    shmem_long_iget(back, constant, 1, 2, 2, next);
    CHECK(back[1] == 33 && shmem_long_g(constant + 1, next) == 32);
    CHECK(shmem_addr_accessible(constant, next));
    CHECK(!shmem_addr_accessible(&relocated.number, next));
    shmem_long_broadcast(SHMEM_TEAM_WORLD, told, constant, 3, 0);
    CHECK(told[2] == 33);
}

void check_globals(void)
{
    static long in_function[3] = {51, 52, 53};
    check_variable(initialised, 12);
    check_variable(zeroed, 0);
    check_variable(in_file, 22);
    check_variable(in_function, 52);
    check_constants();
}
