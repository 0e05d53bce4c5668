/*
 * The `put` and `get` cases of `standpipe bench`, on UCP.
 *
 * Usage: ucp_transfers put|get BYTES
 */
#define _GNU_SOURCE
#include <stdbool.h>
#include <string.h>

#include "measure.h"
#include "ucp_pair.h"

#define OFFSET_COUNT 1024
#define MIN_SPAN 16384
#define PAGE 4096

static const ucp_request_param_t host_memory = {
    .op_attr_mask = UCP_OP_ATTR_FIELD_MEMORY_TYPE,
    .memory_type = UCS_MEMORY_TYPE_HOST,
};

static size_t bytes;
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
    for (size_t entry = 0; entry < OFFSET_COUNT; entry++)
        for (size_t i = 0; i < bytes; i++)
            if (memory[offsets[entry] + i] != put_byte(i))
                errx(1, "a put left the wrong data");
}

/* Allocates this rank's memory and learns the address and key of the other's. */
static unsigned char *share_memory(size_t span)
{
    ucp_mem_h handle;
    unsigned char *memory = allocate_shared(span, &handle);
    for (size_t i = 0; i < span; i++)
        memory[i] = initial_byte(i);
    remote_base = *(uint64_t *)exchange(&(uint64_t){(uintptr_t)memory}, sizeof remote_base);

    void *key;
    size_t key_length;
    CHECK(ucp_rkey_pack(context, handle, &key, &key_length));
    CHECK(ucp_ep_rkey_unpack(peer, exchange(key, key_length), &remote_key));
    ucp_rkey_buffer_release(key);
    return memory;
}

int main(int argc, char **argv)
{
    bytes = argc == 3 ? strtoul(argv[2], NULL, 10) : 0;
    if (bytes == 0 || (strcmp(argv[1], "put") != 0 && strcmp(argv[1], "get") != 0))
        errx(2, "usage: ucp_transfers put|get BYTES");
    bool putting = strcmp(argv[1], "put") == 0;

    size_t span = bytes > MIN_SPAN ? bytes : MIN_SPAN;
    for (size_t entry = 0; entry < OFFSET_COUNT; entry++)
        offsets[entry] = random() % (span / bytes) * bytes;

    start_pair(UCP_FEATURE_RMA);
    unsigned char *memory = share_memory(span);
    buffer = aligned_alloc(PAGE, bytes);
    for (size_t i = 0; i < bytes; i++)
        buffer[i] = put_byte(i);

    double ns_per_op = rank == 0 ? measure_ns_per_op(putting ? put_batch : get_batch) : 0;
    meet();
    if (rank == 1 && putting)
        check_puts_landed(memory);
    finish_pair();
    report(argv[1], bytes, ns_per_op);
}
