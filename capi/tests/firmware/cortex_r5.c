// An echoing agent for a Cortex-R5, with no C library. It is linked, and not run.
#include <standpipe.h>

static _Alignas(64) unsigned char memory[16 << 10];
static unsigned char storage[16 << 10];
static volatile uint64_t ticks;

uint64_t sp_port_now(void) { return ticks; }

uint32_t sp_port_enter_critical(void) {
    uint32_t state;
    __asm__ volatile("mrs %0, cpsr\n cpsid i" : "=r"(state) : : "memory");
    return state;
}

void sp_port_leave_critical(uint32_t state) {
    __asm__ volatile("msr cpsr_c, %0" : : "r"(state) : "memory");
}

void sp_port_log(const char *line) { (void)line; }

void sp_port_fault(uint8_t status, const char *line) {
    (void)status, (void)line;
    __builtin_trap();
}

static void echo(sp_token *token, const sp_arrival *arrival, void *user) {
    (void)user;
    sp_reply(token, &arrival->message);
}

void start(void) {
    static const sp_window_setup setup = {.memory = memory, .len = sizeof memory};
    sp_window *window;
    sp_client *client;
    sp_context *cx;
    sp_status status = sp_window_open(&setup, storage, sizeof storage, &window);
    if (status != SP_OK) sp_port_fault(1, sp_status_text(status));
    do status = sp_window_client(window, &client);
    while (status == SP_WOULD_BLOCK);
    if (status || sp_on(client, 0, SP_PLAIN, echo, NULL) || sp_open(client, 0, &cx)) {
        sp_port_fault(1, "no context");
    }
    for (;;) sp_poll(cx, NULL);
}
