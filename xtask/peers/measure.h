/* Pinning, timing and reporting, shared by the peers and matching `standpipe bench`. */
#pragma once

#include <err.h>
#include <sched.h>
#include <stdint.h>
#include <stdio.h>
#include <time.h>

#define WARM_UP_NS 10e6
#define MEASURE_NS 50e6

/* Performs `count` operations and returns how many nanoseconds they took. */
typedef double (*batch_fn)(uint64_t count);

static inline void pin_to_allowed_core(int index)
{
    cpu_set_t cores;
    if (sched_getaffinity(0, sizeof cores, &cores) != 0)
        err(1, "sched_getaffinity");
    for (int core = 0; core < CPU_SETSIZE; core++) {
        if (CPU_ISSET(core, &cores) && index-- == 0) {
            CPU_ZERO(&cores);
            CPU_SET(core, &cores);
            if (sched_setaffinity(0, sizeof cores, &cores) != 0)
                err(1, "sched_setaffinity");
            return;
        }
    }
    errx(1, "two cores are needed");
}

static inline double now_ns(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1e9 + now.tv_nsec;
}

/* The warm-up also sizes the timed batch, so no operation pays for a clock read. */
static inline double measure_ns_per_op(batch_fn batch)
{
    batch(64); /* First use connects and faults pages in, which would skew the sizing. */
    uint64_t count = 8;
    double elapsed;
    while ((elapsed = batch(count)) < WARM_UP_NS / 2)
        count *= 2;
    count = count * (MEASURE_NS / elapsed) + 1;
    return batch(count) / count;
}

/* The operations in a batch of the cases that need no second process. */
#define BATCH (1 << 14)

static inline double repeat_for(double duration_ns, void (*batch)(void))
{
    double start = now_ns(), elapsed;
    uint64_t done = 0;
    do {
        batch();
        done += BATCH;
    } while ((elapsed = now_ns() - start) < duration_ns);
    return elapsed / done;
}

/* Runs for a set time, so threads that start together contend throughout. */
static inline double measure_local_ns_per_op(void (*batch)(void))
{
    repeat_for(WARM_UP_NS, batch);
    return repeat_for(MEASURE_NS, batch);
}

static inline void report(const char *name, size_t bytes, double ns_per_op)
{
    printf("{\"case\":\"%s\",\"bytes\":%zu,\"ns_per_op\":%.3f}\n", name, bytes, ns_per_op);
    fflush(stdout);
}
