/* What the programs share. The first check that fails ends the job. */
#pragma once

#include <shmem.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#define MOST_PES 8
#define KIB ((size_t)1 << 10)
#define MIB ((size_t)1 << 20)

#define COUNT(array) (sizeof(array) / sizeof *(array))
#define FOR(i, count) for (int i = 0; i < (int)(count); i++)
#define CHECK(claim) check((claim), __FILE__, __LINE__, __func__, #claim)

static inline void check(bool holds, const char *file, int line, const char *in, const char *claim)
{
    if (holds)
        return;
    fprintf(stderr, "%s:%d: in %s: failed: %s\n", file, line, in, claim);
    /* Not the library's way out, which is itself under test. */
    _exit(99);
}

/* Long enough for a peer that does not wait to get ahead. */
static inline void dawdle(void)
{
    nanosleep(&(struct timespec){.tv_nsec = 3000000}, NULL);
}
