/* Variables of the executable, for code that may be in a library which it loads. */
#pragma once

#include "../check.h"

struct variables {
    long data[4], large[32 * KIB], total, lock, sync[SHMEM_BARRIER_SYNC_SIZE];
    uint64_t signal;
};

/* Starts OpenSHMEM, reaches the next PE's variables in every way, and finalizes. */
void use_variables(struct variables *variables, bool are_mapped);
