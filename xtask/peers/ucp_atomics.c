/* The `fetch-add` case of `standpipe bench`, on UCP. */
#define _GNU_SOURCE
#include "measure.h"
#include "ucp_pair.h"

static uint64_t remote_word, done;
static ucp_rkey_h remote_key;

static double fetch_add_batch(uint64_t count)
{
    uint64_t one = 1, old;
    const ucp_request_param_t params = {
        .op_attr_mask = UCP_OP_ATTR_FIELD_DATATYPE | UCP_OP_ATTR_FIELD_REPLY_BUFFER |
                        UCP_OP_ATTR_FIELD_MEMORY_TYPE,
        .datatype = ucp_dt_make_contig(sizeof old),
        .reply_buffer = &old,
        .memory_type = UCS_MEMORY_TYPE_HOST,
    };
    double start = now_ns();
    for (uint64_t expected = done; expected < done + count; expected++) {
        complete(
            ucp_atomic_op_nbx(peer, UCP_ATOMIC_OP_ADD, &one, 1, remote_word, remote_key, &params));
        if (old != expected)
            errx(1, "the old value differs");
    }
    done += count;
    return now_ns() - start;
}

int main(void)
{
    start_pair(UCP_FEATURE_AMO64);
    ucp_mem_h handle;
    uint64_t *word = allocate_shared(sizeof *word, &handle);
    *word = 0;
    remote_word = exchange_memory(word, handle, &remote_key);

    double ns_per_op = rank == 0 ? measure_ns_per_op(fetch_add_batch) : 0;
    finish_pair();
    report("fetch-add", sizeof *word, ns_per_op);
}
