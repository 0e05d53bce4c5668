// The agent: it divides numbers for one host after another.
#include "board.h"
#include "messages.h"

// The window's sizes, which the host adopts. The log and the crash record are in it too.
enum { SLOTS = 8, LARGEST_PAYLOAD = 256, LOG_BYTES = 4096, CRASH_BYTES = 256 };
enum { FRAME_WORDS = SP_AGENT_FRAME_WORDS(LARGEST_PAYLOAD) };
_Static_assert(SP_WINDOW_BYTES(1, SLOTS, 0, LARGEST_PAYLOAD) + LOG_BYTES + CRASH_BYTES <= WINDOW_BYTES,
               "the window is too small");

static sp_agent agent;
static sp_log agent_log;
static uint64_t frame[FRAME_WORDS];

#define LOG(literal) sp_log_write(&agent_log, "" literal, sizeof literal - 1)

void crash(const char *why, const sp_register *registers, size_t count) {
    sp_log_crash(&agent_log, why, registers, count);
    board_halt();
}

static sp_status serve(const sp_message *request) {
    if (request->number != DIVIDE || request->len != sizeof(division)) {
        return sp_agent_refuse(&agent, request->number);
    }
    const division *asked = request->payload;
    LOG("dividing");
    // This shows what the host hears of a crash.
    if (asked->divisor == 0) crash("division by zero", NULL, 0);
    uint32_t quotient = asked->dividend / asked->divisor;
    return sp_agent_reply(&agent, &(sp_message){.number = QUOTIENT, .payload = &quotient, .len = sizeof quotient});
}

void run_agent(void *window, sp_agent_hooks hooks) {
    sp_agent_setup setup = {
        .memory = window,
        .len = WINDOW_BYTES,
        .frame = frame,
        .frame_words = FRAME_WORDS,
        .ring_slots = SLOTS,
        .medium = LARGEST_PAYLOAD,
        .hooks = hooks,
    };
    if (sp_agent_open(&agent, &setup) || sp_agent_attach_log(&agent, &agent_log, LOG_BYTES, CRASH_BYTES)) return;
    for (;;) {
        sp_event event;
        sp_status status = sp_agent_receive(&agent, &event);
        if (status == SP_OK && event.kind == SP_EVENT_MESSAGE) status = serve(&event.message);
        if (status != SP_OK) LOG("a call has failed");
    }
}
