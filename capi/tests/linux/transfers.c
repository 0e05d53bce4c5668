// Put and get in each form and shape, on segments and on exposed memory.
#include "checks.h"

static void check_contiguous(sp_remote own, sp_remote theirs) {
    uint32_t out[2] = {10 + rank, 20 + rank}, in[2] = {0};
    OK(sp_put(cx, theirs, out, sizeof out));
    OK(sp_get(cx, theirs, in, sizeof in));
    CHECK(memcmp(in, out, sizeof in) == 0);

    OK(sp_put_unflushed(cx, theirs, &(uint32_t){1}, 4));
    OK(sp_fence(cx));
    OK(sp_put_unflushed(cx, theirs, &(uint32_t){2}, 4));
    OK(sp_flush(cx));
    sp_handle handle;
    bool is_done = false;
    OK(sp_start_get(cx, theirs, in, sizeof in, &handle));
    while (sp_test(&handle, &is_done) == SP_OK && !is_done && sp_poll(cx, NULL) == SP_OK) {}
    FAILS(SP_INVALID, sp_wait(spare, &handle));
    OK(sp_wait(cx, &handle));
    CHECK(is_done && in[0] == 2 && in[1] == out[1]);
    FAILS(SP_INVALID, sp_wait(cx, &handle));

    uint32_t *mine;
    OK(sp_start_put(cx, theirs, &out[1], 4, &handle));
    OK(sp_wait(cx, &handle));
    OK(sp_put_signal(cx, sp_slice(theirs, 4, 4), out, 4, sp_slice(theirs, 60, 4), 3));
    OK(sp_wait_signal(cx, sp_slice(own, 60, 4), 3));
    OK(sp_address(cx, own, (void **)&mine));
    CHECK(mine[0] == 20 + left && mine[1] == 10 + left && mine[15] == 3);
    OK(sp_barrier(cx, NULL));

    FAILS(SP_NULL, sp_put(cx, theirs, NULL, 1));
    FAILS(SP_NULL, sp_get(cx, theirs, NULL, 1));
    FAILS(SP_NULL, sp_start_get(cx, theirs, in, 4, NULL));
    FAILS(SP_OUT_OF_BOUNDS, sp_put(cx, sp_slice(theirs, 60, 4), out, 8));
    FAILS(SP_OUT_OF_BOUNDS, sp_get(cx, sp_slice(theirs, 62, 4), in, 4));
    FAILS(SP_OUT_OF_BOUNDS, sp_get(cx, sp_slice(theirs, SIZE_MAX, 4), in, 4));
    OK(sp_put(cx, theirs, NULL, 0));
}

static void check_shapes(sp_remote theirs) {
    const uint32_t rows[6] = {1, 2, 3, 4, 5, 6};
    uint32_t in[4];
    sp_layout transposed = {SP_STRIDED, 2, .dimensions = (sp_dimension[]){{2, 4}, {3, 8}}, .len = 4};
    OK(sp_put_shaped(cx, theirs, &transposed, rows, sizeof rows, NULL));

    sp_layout ends = {SP_VECTOR, 2, .ranges = (sp_range[]){{16, 24}, {0, 8}}};
    OK(sp_get_shaped(cx, theirs, &ends, in, sizeof in, NULL));
    CHECK(memcmp(in, (uint32_t[]){3, 6, 1, 4}, sizeof in) == 0);

    sp_layout picked = {SP_INDEXED, 2, .starts = (size_t[]){8, 4}, .len = 8};
    sp_layout backwards = {SP_STRIDED, 1, .dimensions = &(sp_dimension){4, -4}, .start = 12, .len = 4};
    OK(sp_get_shaped(cx, theirs, &picked, in, sizeof in, &backwards));
    CHECK(memcmp(in, (uint32_t[]){2, 4, 5, 2}, sizeof in) == 0);

    FAILS(SP_INVALID, sp_get_shaped(cx, theirs, &transposed, in, sizeof in, NULL));
    CHECK(last_error_has(cx, "24 elements"));
    FAILS(SP_OUT_OF_BOUNDS, sp_get_shaped(cx, theirs, &picked, in, 8, &backwards));
    FAILS(SP_INVALID, sp_get_shaped(cx, theirs, &(sp_layout){0}, in, 4, NULL));
    FAILS(SP_NULL, sp_get_shaped(cx, theirs, &(sp_layout){SP_VECTOR, .count = 1}, in, 4, NULL));
    transposed.count = SP_MAX_DIMENSIONS + 1;
    FAILS(SP_INVALID, sp_put_shaped(cx, theirs, &transposed, rows, sizeof rows, NULL));
}

static void check_exposed(void) {
    static uint32_t table[16];
    static const char constant[] = "constant";
    sp_exposure exposure;
    FAILS(SP_NULL, sp_expose(client, NULL, 1, true, &exposure));
    OK(sp_expose(client, table, sizeof table, true, &exposure));
    sp_remote theirs = exchange(exposure.remote);
    check_contiguous(exposure.remote, theirs);
    check_shapes(theirs);
    OK(sp_barrier(cx, NULL));
    OK(sp_withdraw(cx, &exposure));
    FAILS(SP_INVALID, sp_withdraw(cx, &exposure));
    CHECK(table[1] == 4);
    OK(sp_barrier(cx, NULL));
    char text[sizeof constant];
    FAILS(SP_STALE, sp_get(cx, theirs, text, 4));

    OK(sp_expose(client, constant, sizeof constant, false, &exposure));
    theirs = exchange(exposure.remote);
    FAILS(SP_READ_ONLY, sp_put(cx, theirs, "x", 1));
    OK(sp_get(cx, theirs, text, sizeof text));
    CHECK(strcmp(text, constant) == 0);
    OK(sp_barrier(cx, NULL));
    OK(sp_withdraw(cx, &exposure));
}

void check_transfers(void) {
    sp_symmetric block;
    FAILS(SP_NULL, sp_alloc(cx, 64, NULL));
    FAILS(SP_INVALID, sp_alloc(spare, 64, &block));
    OK(sp_alloc(cx, 64, &block));
    check_contiguous(sp_on_rank(block, rank), sp_on_rank(block, right));
    check_shapes(sp_on_rank(block, right));
    OK(sp_free(cx, block));
    check_exposed();

    sp_remote own;
    FAILS(SP_EXHAUSTED, sp_alloc_local(cx, (size_t)1 << 46, &own));
    OK(sp_alloc_local(cx, 100, &own));
    CHECK(sp_remote_len(own) == 100 && sp_remote_rank(own) == rank);
    OK(sp_free_local(cx, own));
    FAILS(SP_INVALID, sp_free_local(cx, own));
}
