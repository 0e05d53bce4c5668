/* Times a hit in UCX's registration cache and its release, as `standpipe bench pin-hit` does. */
#define _GNU_SOURCE
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <ucs/memory/rcache.h>

#include "measure.h"

#define PAGE 4096
#define MOST_THREADS 2

struct keyed_region {
    ucs_rcache_region_t super;
    uintptr_t key;
};

static ucs_rcache_t *cache;
static char *memory;
static uint64_t regions, registrations;
static double ns_per_op[MOST_THREADS];
static __thread uint64_t random_state;

static ucs_status_t register_nothing(void *context, ucs_rcache_t *rcache, void *arg,
                                     ucs_rcache_region_t *region, uint16_t flags)
{
    ((struct keyed_region *)region)->key = region->super.start;
    registrations++;
    return UCS_OK;
}

static void deregister_nothing(void *context, ucs_rcache_t *rcache, ucs_rcache_region_t *region) {}

static void refuse_merge(void *context, ucs_rcache_t *rcache, void *arg, ucs_rcache_region_t *region)
{
    errx(1, "two regions were merged");
}

static void describe_nothing(void *context, ucs_rcache_t *rcache, ucs_rcache_region_t *region,
                             char *text, size_t room)
{
    *text = '\0';
}

/* A gap follows each region. An alignment of one skips a test, and the regions are pages anyway. */
static inline void visit(uint64_t index)
{
    char *address = memory + index * 2 * PAGE;
    ucs_rcache_region_t *region;
    if (ucs_rcache_get(cache, address, PAGE, 1, PROT_READ, NULL, &region) != UCS_OK)
        errx(1, "ucs_rcache_get failed");
    uintptr_t key = ((struct keyed_region *)region)->key;
    ucs_rcache_region_put(cache, region);
    if (key != (uintptr_t)address)
        errx(1, "a pin has another region's key");
}

static void hits(void)
{
    uint64_t state = random_state;
    for (int i = 0; i < BATCH; i++) {
        state = state * 0x5851F42D4C957F2D + 0x14057B7EF767814F;
        visit((state >> 32) * regions >> 32);
    }
    random_state = state;
}

static void *run_thread(void *argument)
{
    intptr_t thread = (intptr_t)argument;
    pin_to_allowed_core(thread);
    random_state = thread;
    ns_per_op[thread] = measure_local_ns_per_op(hits);
    return NULL;
}

/* UCX at its fastest: with no limit it keeps no order of use, and it watches no memory events.
 * With a limit, two threads also corrupt that order in 1.22, even under its lock. */
static void create_cache(void)
{
    static const ucs_rcache_ops_t ops = {
        .mem_reg = register_nothing,
        .mem_dereg = deregister_nothing,
        .merge = refuse_merge,
        .dump_region = describe_nothing,
    };
    ucs_rcache_params_t params;
    ucs_rcache_set_default_params(&params);
    params.region_struct_size = sizeof(struct keyed_region);
    params.ops = &ops;
    params.flags = UCS_RCACHE_FLAG_NO_PFN_CHECK;
    if (ucs_rcache_create(&params, "peer", NULL, &cache) != UCS_OK)
        errx(1, "ucs_rcache_create failed");
}

int main(int argc, char **argv)
{
    if (argc != 3 || (regions = strtoull(argv[2], NULL, 10)) == 0)
        errx(2, "usage: ucs_rcache pin-hit|pin-hit-2-threads REGIONS");
    int threads = strcmp(argv[1], "pin-hit-2-threads") == 0 ? 2 : 1;
    memory = mmap(NULL, regions * 2 * PAGE, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (memory == MAP_FAILED)
        err(1, "mmap");
    create_cache();
    for (uint64_t index = 0; index < regions; index++)
        visit(index);

    pthread_t running[MOST_THREADS];
    for (intptr_t thread = 0; thread < threads; thread++)
        if (pthread_create(&running[thread], NULL, run_thread, (void *)thread) != 0)
            errx(1, "pthread_create failed");
    double sum = 0;
    for (int thread = 0; thread < threads; thread++) {
        pthread_join(running[thread], NULL);
        sum += ns_per_op[thread];
    }
    if (registrations != regions)
        errx(1, "the timed loop missed");
    report(argv[1], 0, sum / threads);
    ucs_rcache_destroy(cache);
    return 0;
}
