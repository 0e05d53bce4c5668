/*
 * The `put`, `put-exposed` and `get` cases of `standpipe bench`, on UCP.
 *
 * Usage: ucp_transfers put|put-exposed|get BYTES [-f]
 *   -f    block as over a network: flush each put, from a buffer that is registered beforehand
 */
#define _GNU_SOURCE
#include <stdbool.h>
#include <string.h>

#include "measure.h"
#include "ucp_pair.h"

#define OFFSET_COUNT 1024
#define MIN_SPAN 16384
#define PAGE 4096

static ucp_request_param_t host_memory = {
    .op_attr_mask = UCP_OP_ATTR_FIELD_MEMORY_TYPE,
    .memory_type = UCS_MEMORY_TYPE_HOST,
};

static size_t bytes;
static bool flushes_each, exposed;
static size_t offsets[OFFSET_COUNT];
static unsigned char *buffer;
static uint64_t remote_base;
static ucp_rkey_h remote_key;

/* What the target's memory holds at first. Its period is prime, so slots differ. */
static unsigned char initial_byte(size_t offset)
{
    return offset % 251;
}

/* What a put writes: never the same as `initial_byte`. */
static unsigned char put_byte(size_t index)
{
    return 251 + index % 5;
}

static double put_batch(uint64_t count)
{
    double start = now_ns();
    for (uint64_t i = 0; i < count; i++) {
        uint64_t target = remote_base + offsets[i % OFFSET_COUNT];
        ucs_status_ptr_t request =
            ucp_put_nbx(peer, buffer, bytes, target, remote_key, &host_memory);
        if (UCS_PTR_IS_ERR(request))
            CHECK(UCS_PTR_STATUS(request));
        if (request != NULL)
            ucp_request_free(request);
        if (flushes_each)
            complete(ucp_ep_flush_nbx(peer, &(ucp_request_param_t){0}));
    }
    complete(ucp_ep_flush_nbx(peer, &(ucp_request_param_t){0}));
    return now_ns() - start;
}

static double get_batch(uint64_t count)
{
    double start = now_ns();
    for (uint64_t i = 0; i < count; i++) {
        uint64_t source = remote_base + offsets[i % OFFSET_COUNT];
        complete(ucp_get_nbx(peer, buffer, bytes, source, remote_key, &host_memory));
    }
    double elapsed = now_ns() - start;
    size_t last_offset = offsets[(count - 1) % OFFSET_COUNT];
    for (size_t i = 0; i < bytes; i++)
        if (buffer[i] != initial_byte(last_offset + i))
            errx(1, "a get returned the wrong data");
    return elapsed;
}

static void check_puts_landed(const unsigned char *memory)
{
    /* A large put has only one place to go. */
    for (size_t entry = 0; entry < (bytes < MIN_SPAN ? OFFSET_COUNT : 1); entry++)
        for (size_t i = 0; i < bytes; i++)
            if (memory[offsets[entry] + i] != put_byte(i))
                errx(1, "a put left the wrong data");
}

/* Allocates from the heap, and registers that. */
static void *allocate_registered(size_t length, ucp_mem_h *handle)
{
    ucp_mem_map_params_t params = {
        .field_mask = UCP_MEM_MAP_PARAM_FIELD_ADDRESS | UCP_MEM_MAP_PARAM_FIELD_LENGTH,
        .address = aligned_alloc(PAGE, length),
        .length = length,
    };
    CHECK(ucp_mem_map(context, &params, handle));
    return params.address;
}

/* Allocates this rank's memory and learns the address and key of the other's. */
static unsigned char *share_memory(size_t span)
{
    ucp_mem_h handle;
    unsigned char *memory =
        exposed ? allocate_registered(span, &handle) : allocate_shared(span, &handle);
    for (size_t i = 0; i < span; i++)
        memory[i] = initial_byte(i);
    remote_base = exchange_memory(memory, handle, &remote_key);
    return memory;
}

int main(int argc, char **argv)
{
    flushes_each = argc == 4 && strcmp(argv[3], "-f") == 0;
    bytes = argc == 3 + flushes_each ? strtoul(argv[2], NULL, 10) : 0;
    const char *name = bytes == 0 ? "" : argv[1];
    exposed = strcmp(name, "put-exposed") == 0;
    bool putting = exposed || strcmp(name, "put") == 0;
    if (!putting && strcmp(name, "get") != 0)
        errx(2, "usage: ucp_transfers put|put-exposed|get BYTES [-f]");

    size_t span = bytes > MIN_SPAN ? bytes : MIN_SPAN;
    for (size_t entry = 0; entry < OFFSET_COUNT; entry++)
        offsets[entry] = random() % (span / bytes) * bytes;

    start_pair(UCP_FEATURE_RMA);
    unsigned char *memory = share_memory(span);
    if (flushes_each) {
        buffer = allocate_registered(bytes, &host_memory.memh);
        host_memory.op_attr_mask |= UCP_OP_ATTR_FIELD_MEMH;
    } else {
        buffer = aligned_alloc(PAGE, bytes);
    }
    for (size_t i = 0; i < bytes; i++)
        buffer[i] = put_byte(i);

    double ns_per_op = rank == 0 ? measure_ns_per_op(putting ? put_batch : get_batch) : 0;
    meet();
    if (rank == 1 && putting)
        check_puts_landed(memory);
    finish_pair();
    report(name, bytes, ns_per_op);
}
