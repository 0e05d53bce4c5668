// An agent learns the I/O address that its host's pinner gave. No device is needed for that.
#define _POSIX_C_SOURCE 200809L
#include <sys/wait.h>
#include <unistd.h>

#include "checks.h"

enum { PAGE = 4096, FIRST_ADDRESS = 0x7000, OFFSET = PAGE + 100 };
static _Alignas(PAGE) char memory[3 * PAGE];

static int32_t map(void *user, sp_region region, bool writable, size_t *key) {
    (void)user, (void)writable;
    *key = FIRST_ADDRESS + (region.address - (uintptr_t)memory);
    return 0;
}

// The file is there already.
void check_io_addresses(const char *path) {
    sp_device_window window = {.memory.path = path};
    sp_access stray = {SP_WRITE, 1 << 20, 1};
    FAILS(SP_INVALID, sp_init_device(NULL, &(sp_device_window){0}, &client));
    FAILS(SP_NULL, sp_init_device(NULL, &(sp_device_window){.memory.path = path, .ring = {&stray, 1}}, &client));
    FAILS(SP_SYSTEM, sp_init_device(NULL, &(sp_device_window){.memory.path = path, .registers.path = path, .ring = {&stray, 1}}, &client));
    CHECK(last_error_has(NULL, "cannot reach register 0x100000"));
    FAILS(SP_INVALID, sp_init_device(NULL, &(sp_device_window){.memory.path = path, .clear = {&stray, 1}}, &client));

    pid_t agent = fork();
    CHECK(agent >= 0);
    window.as_agent = agent == 0;
    sp_config config = {.limits = {.medium = 512, .ring_slots = 8}, .pinner = sp_io_pinner(), .budget = sp_io_budget(2, PAGE)};
    if (!window.as_agent) config.pinner.pin = map;
    OK(sp_init_device(&config, &window, &client));
    rank = window.as_agent ? SP_AGENT : SP_HOST, right = 1 - rank;
    OK(sp_open(client, 0, &cx));
    sp_exposure exposure;
    OK(sp_expose(client, memory, sizeof memory, true, &exposure));
    sp_remote theirs = exchange(exposure.remote);
    if (window.as_agent) {
        sp_pin pin;
        uint64_t address;
        OK(sp_pin_remote(cx, sp_slice(theirs, OFFSET, 8), SP_FILL, &pin));
        OK(sp_io_address(&pin, &address));
        CHECK(address == FIRST_ADDRESS + OFFSET);
        OK(sp_release(client, &pin));
        FAILS(SP_INVALID, sp_io_address(&pin, &address));
    }
    OK(sp_barrier(cx, NULL));
    OK(sp_withdraw(cx, &exposure));
    OK(sp_finish(cx));
    OK(sp_close(client));
    if (window.as_agent) _exit(0);
    int status;
    CHECK(waitpid(agent, &status, 0) == agent && status == 0);
}
