/* Times a token's lap around a ring of ranks. Each program has its own way to pass it on. */
#pragma once

#include "measure.h"

#define RING_RANKS 4
/* Long enough for many time slices of a busy process. */
#define RING_NS 500e6
#define LAST_LAP (-1)

static void pass_on(long lap);
/* Waits for a lap other than the last one that came, and gives it. */
static long take(long last);

static inline void run_ring(int rank)
{
    long lap = 0;
    if (rank != 0) {
        while (lap != LAST_LAP)
            pass_on(lap = take(lap));
        return;
    }
    double start = 0, elapsed;
    do {
        pass_on(lap + 1);
        if (take(lap) != lap + 1)
            errx(1, "the token is wrong");
        /* The first lap waits for every rank to start. */
        if (++lap == 1)
            start = now_ns();
    } while ((elapsed = now_ns() - start) < RING_NS);
    report("lap", sizeof lap, elapsed / (lap - 1));
    pass_on(LAST_LAP);
    take(lap);
}
