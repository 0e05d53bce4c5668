// An agent that echoes, offers the host a buffer, and gets and puts in the host's memory.
#include <standpipe.h>

#include "board.h"

enum { ECHO, ECHOED, WHERE, BUFFER, REVERSE, REVERSED };
enum { SLOTS = 8, MEDIUM = 256, BYTES = 256, WORDS = SP_AGENT_FRAME_WORDS(MEDIUM) };
_Static_assert(SP_WINDOW_BYTES(1, SLOTS, 0, MEDIUM) <= BOARD_WINDOW_BYTES, "the window is too small");

static sp_agent agent;
static uint64_t frame[WORDS];
static uint8_t offered[BYTES]; // the host's puts and gets happen inside `sp_agent_receive`

static void reverse(sp_remote theirs) {
    static const sp_message done = {.number = REVERSED};
    uint8_t bytes[BYTES];
    if (sp_agent_get(&agent, theirs, bytes, BYTES) != SP_OK) return;
    for (size_t low = 0, high = BYTES - 1; low < high; low++, high--) {
        uint8_t byte = bytes[low];
        bytes[low] = bytes[high], bytes[high] = byte;
    }
    if (sp_agent_put(&agent, theirs, bytes, BYTES) == SP_OK) sp_agent_send(&agent, &done);
}

// Says whether the message is known. A call fails only without a host, which the next receive reports.
static bool serve(sp_message *message) {
    sp_remote ours;
    if (message->number == ECHO) {
        message->number = ECHOED;
        sp_agent_reply(&agent, message);
    } else if (message->number == WHERE && sp_agent_remote(&agent, &ours) == SP_OK) {
        sp_agent_reply(&agent, &(sp_message){.number = BUFFER, .payload = &ours, .len = sizeof ours});
    } else if (message->number == REVERSE && message->len == sizeof(sp_remote)) {
        reverse(*(const sp_remote *)message->payload);
    } else {
        return false;
    }
    return true;
}

void run(void *window) {
    static sp_agent_setup setup = {
        .len = BOARD_WINDOW_BYTES,
        .frame = frame,
        .frame_words = WORDS,
        .ring_slots = SLOTS,
        .medium = MEDIUM,
        .heartbeat_ms = 10000,
        .hooks = {.ring = board_ring, .sleep = board_sleep, .now = board_now,
                  .clean = board_clean, .invalidate = board_invalidate},
    };
    setup.memory = window;
    board_start_ticks();
    if (sp_agent_open(&agent, &setup) || sp_agent_offer(&agent, offered, BYTES)) return;
    for (;;) {
        sp_event event;
        if (sp_agent_receive(&agent, &event) != SP_OK || event.kind != SP_EVENT_MESSAGE) continue;
        if (!serve(&event.message)) sp_agent_refuse(&agent, event.message.number);
    }
}
