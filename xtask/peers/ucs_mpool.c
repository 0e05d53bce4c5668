/* Times a take and a return in UCX's memory pool, as `standpipe bench pool` does. */
#define _GNU_SOURCE
#include <stdlib.h>
#include <string.h>
#include <ucs/datastruct/mpool.h>

#include "measure.h"

#define LINE 64

struct descriptor {
    uint64_t step;
} __attribute__((aligned(LINE)));

static ucs_mpool_t pool;

/* Within UCX these steps are inlined, but it does not install that header. These two do to the
 * public structures what the exported functions do. */
static inline void *get_inlined(ucs_mpool_t *from)
{
    ucs_mpool_elem_t *element = from->freelist;
    if (__builtin_expect(element == NULL, 0))
        return ucs_mpool_get_grow(from);
    from->freelist = element->next;
    element->mpool = from;
    return element + 1;
}

static inline void put_inlined(void *object)
{
    ucs_mpool_elem_t *element = (ucs_mpool_elem_t *)object - 1;
    ucs_mpool_t *owner = element->mpool;
    element->next = owner->freelist;
    owner->freelist = element;
}

/* The barriers keep a take and a return from cancelling out. */
static inline __attribute__((always_inline)) void cycle(void *get(ucs_mpool_t *), void put(void *))
{
    for (uint64_t step = 0; step < BATCH; step++) {
        struct descriptor *descriptor = get(&pool);
        if (descriptor == NULL)
            errx(1, "the pool is empty");
        descriptor->step = step;
        __asm__ volatile("" ::: "memory");
        put(descriptor);
        __asm__ volatile("" ::: "memory");
    }
}

static void by_calls(void)
{
    cycle(ucs_mpool_get, ucs_mpool_put);
}

static void inlined(void)
{
    cycle(get_inlined, put_inlined);
}

int main(int argc, char **argv)
{
    static const ucs_mpool_ops_t ops = {
        .chunk_alloc = ucs_mpool_chunk_malloc,
        .chunk_release = ucs_mpool_chunk_free,
    };
    if (argc != 3)
        errx(2, "usage: ucs_mpool pool|pool-inlined DESCRIPTORS");
    ucs_mpool_params_t params;
    ucs_mpool_params_reset(&params);
    params.elem_size = sizeof(struct descriptor);
    params.alignment = LINE;
    params.elems_per_chunk = params.max_elems = atoi(argv[2]);
    params.ops = &ops;
    params.name = "peer";
    if (ucs_mpool_init(&params, &pool) != UCS_OK)
        errx(1, "ucs_mpool_init failed");

    pin_to_allowed_core(0);
    int is_inlined = strcmp(argv[1], "pool-inlined") == 0;
    double ns_per_op = measure_local_ns_per_op(is_inlined ? inlined : by_calls);
    if (((struct descriptor *)ucs_mpool_get(&pool))->step != BATCH - 1)
        errx(1, "no descriptor was written");
    report(argv[1], 0, ns_per_op);
    return 0;
}
