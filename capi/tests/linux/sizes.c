// The header's constant sizes, with 64-bit pointers, and a window in storage of just those sizes.
#include "../sizes.h"

#include <stdio.h>

#include "checks.h"

static void hold(const char *name, unsigned mix, size_t constant, size_t real) {
    if (constant < real) fprintf(stderr, "%s is %zu for mix %u, which takes %zu\n", name, constant, mix, real);
    CHECK(constant >= real);
}

void check_sizes(void) {
    CHECK(each_size(hold));

    static _Alignas(64) char memory[SP_WINDOW_BYTES(1, 8, 0, 256)];
    static char storage[SP_MESSAGES_BYTES(1, 8, 0, 256, 8)];
    sp_window_setup setup = {.memory = memory, .len = sizeof memory};
    const sp_protocol *none = NULL;
    sp_window *window;
    FAILS(SP_OVER_LIMIT, sp_window_open(&setup, storage, sizeof storage, &window));
    FAILS(SP_OVER_LIMIT, sp_window_open_with(&setup, NULL, 0, storage, 8, &window));
    FAILS(SP_NULL, sp_window_open_with(&setup, &none, 1, storage, sizeof storage, &window));
    OK(sp_window_open_with(&setup, NULL, 0, storage, sizeof storage, &window));
    setup.config.pinner = (sp_pinner){.pin = pin, .unpin = unpin};
    FAILS(SP_INVALID, sp_window_open_with(&setup, NULL, 0, storage, sizeof storage, &window));
    CHECK(last_error_has(NULL, "sp_protocol_firehose"));
}
