// The smallest agent: it echoes messages, through resets of either side.
#define SP_COHERENT_AGENT // no cache maintenance and no clock
#include <standpipe.h>

#include "board.h"

enum { ECHO, ECHOED };
enum { SLOTS = 8, MEDIUM = 256, WORDS = SP_AGENT_FRAME_WORDS(MEDIUM) };
_Static_assert(SP_WINDOW_BYTES(1, SLOTS, 0, MEDIUM) <= BOARD_WINDOW_BYTES, "the window is too small");

static sp_agent agent;
static uint64_t frame[WORDS];

void run(void *window) {
    static sp_agent_setup setup = {
        .len = BOARD_WINDOW_BYTES,
        .frame = frame,
        .frame_words = WORDS,
        .ring_slots = SLOTS,
        .medium = MEDIUM,
        .hooks = {.ring = board_ring, .sleep = board_sleep},
    };
    setup.memory = window;
    if (sp_agent_open(&agent, &setup) != SP_OK) return;
    for (;;) {
        sp_event event;
        if (sp_agent_receive(&agent, &event) != SP_OK || event.kind != SP_EVENT_MESSAGE) continue;
        if (event.message.number == ECHO) {
            event.message.number = ECHOED;
            sp_agent_reply(&agent, &event.message); // it fails only without a host
        } else {
            sp_agent_refuse(&agent, event.message.number);
        }
    }
}
