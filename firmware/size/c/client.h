// What the two images with a whole client share. No interrupt of theirs calls the library.
#include <standpipe.h>

#include "board.h"

// The limits are the defaults.
enum { ECHO, ECHOED, SLOTS = 8, HANDLERS = 8, MEDIUM = 256 };

static sp_window *window;
static sp_client *client;
static sp_context *cx;

// On a PC the library calls none of these five.
uint64_t sp_port_now(void) { return board_now(NULL); }

uint32_t sp_port_enter_critical(void) { return 0; }

void sp_port_leave_critical(uint32_t state) { (void)state; }

void sp_port_log(const char *line) { (void)line; }

void sp_port_fault(uint8_t status, const char *line) {
    (void)status, (void)line;
    __builtin_trap();
}

static void echo(sp_token *token, const sp_arrival *arrival, void *user) {
    (void)user;
    sp_reply(token, &(sp_message){ECHOED, arrival->message.payload, arrival->message.len, NULL, 0});
}

// Waits for a host, and registers the echo.
static sp_status meet(void) {
    sp_status status;
    while ((status = sp_window_client(window, &client)) == SP_WOULD_BLOCK) board_sleep(NULL, SP_FOREVER);
    return status ? status : sp_on(client, ECHO, SP_PLAIN, echo, NULL);
}

// Runs what has arrived, or else sleeps. An error is the loss of a host, and the next one is served.
static void serve(void) {
    size_t done;
    if (sp_poll(cx, &done) != SP_OK || done != 0) return;
    board_sleep(NULL, SP_FOREVER);
    sp_window_doorbell(window);
}
