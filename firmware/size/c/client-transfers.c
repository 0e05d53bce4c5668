// An echo, and put and get both ways, on a client that has only messages and transfers.
#include "client.h"

enum { WHERE = 2, BUFFER, REVERSE, REVERSED, BYTES = 256 };

static uint8_t offered[BYTES];
static sp_exposure exposure;
static sp_remote theirs;
static bool is_asked;

static void answer(sp_token *token, const sp_arrival *arrival, void *user) {
    (void)user;
    if (arrival->message.number == WHERE) {
        sp_reply(token, &(sp_message){.number = BUFFER, .payload = &exposure.remote, .len = sizeof(sp_remote)});
    } else if (arrival->message.len == sizeof theirs) {
        theirs = *(const sp_remote *)arrival->message.payload;
        is_asked = true;
    }
}

static void reverse(void) {
    static const sp_message done = {.number = REVERSED};
    uint8_t bytes[BYTES];
    is_asked = false;
    if (sp_get(cx, theirs, bytes, BYTES) != SP_OK) return;
    for (size_t low = 0, high = BYTES - 1; low < high; low++, high--) {
        uint8_t byte = bytes[low];
        bytes[low] = bytes[high], bytes[high] = byte;
    }
    if (sp_put(cx, theirs, bytes, BYTES) == SP_OK) sp_send(cx, (sp_endpoint){SP_HOST, 0}, &done);
}

void run(void *memory) {
    static unsigned char storage[SP_MESSAGES_BYTES(1, SLOTS, 0, MEDIUM, HANDLERS) + SP_TRANSFERS_BYTES(1, 0, 1, 0)];
    static sp_window_setup setup = {.config.limits.exposures = 1, .len = BOARD_WINDOW_BYTES, .hooks.ring = board_ring};
    const sp_protocol *protocols[] = {sp_protocol_transfers()};
    setup.memory = memory;
    if (sp_window_open_with(&setup, protocols, 1, storage, sizeof storage, &window) || meet() ||
        sp_on(client, WHERE, SP_PLAIN, answer, NULL) || sp_on(client, REVERSE, SP_PLAIN, answer, NULL) ||
        sp_expose(client, offered, BYTES, true, &exposure) || sp_open(client, 0, &cx)) {
        return;
    }
    for (;;) is_asked ? reverse() : serve();
}
