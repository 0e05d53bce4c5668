// An echo on a client that has only messages.
#include "client.h"

void run(void *memory) {
    static unsigned char storage[SP_MESSAGES_BYTES(1, SLOTS, 0, MEDIUM, HANDLERS)];
    static sp_window_setup setup = {.len = BOARD_WINDOW_BYTES, .hooks.ring = board_ring};
    setup.memory = memory;
    if (sp_window_open_with(&setup, NULL, 0, storage, sizeof storage, &window) || meet() || sp_open(client, 0, &cx)) return;
    for (;;) serve();
}
