// Firehose, with a pinner that counts. A key is a region's page number.
#include "checks.h"

enum { PAGE = 4096, PAGES = 32, VICTIMS = 4, BOUND = 1000, REFUSAL = 77 };

static _Alignas(PAGE) uint8_t memory[PAGES][PAGE];
static struct Device {
    int pinned, exported, bound;
    bool refuses;
} device;

static int32_t pin(void *user, sp_region region, bool writable, size_t *key) {
    CHECK(user == &device && writable && region.len == PAGE);
    if (device.refuses) return REFUSAL;
    device.pinned++;
    *key = region.address / PAGE;
    return 0;
}

static void unpin(void *user, sp_region region, size_t key) {
    CHECK(key == region.address / PAGE);
    ((struct Device *)user)->pinned--;
}

static int32_t export_key(void *user, size_t to, sp_region region, size_t key, uint8_t *into, size_t *len) {
    CHECK(to == left && key == region.address / PAGE && *len >= sizeof key);
    memcpy(into, &key, *len = sizeof key);
    ((struct Device *)user)->exported++;
    return 0;
}

static void unexport_key(void *user, size_t to, sp_region region, size_t key) {
    CHECK(to == left && key == region.address / PAGE);
    ((struct Device *)user)->exported--;
}

static int32_t bind(void *user, size_t context, size_t owner, sp_region region, const uint8_t *exported,
                    size_t len, size_t *key) {
    CHECK(context == 0 && owner == right && region.len == PAGE && len == sizeof *key);
    memcpy(key, exported, len);
    *key += BOUND;
    ((struct Device *)user)->bound++;
    return 0;
}

static void unbind(void *user, size_t context, size_t owner, sp_region region, size_t key) {
    CHECK(context == 0 && owner == right && key == region.address / PAGE + BOUND);
    ((struct Device *)user)->bound--;
}

void configure_pins(sp_config *config) {
    config->pinner = (sp_pinner){&device, pin, unpin, export_key, unexport_key, bind, unbind};
    config->budget = (sp_budget){{VICTIMS * PAGE, VICTIMS}, {16 * PAGE, 16}, {PAGE, 1},
                                 .region_bytes = PAGE, .key_bytes = sizeof(size_t)};
}

static void check_local(void) {
    sp_pin held;
    sp_usage usage;
    FAILS(SP_NOT_PINNED, sp_pin_local(cx, memory[1], 10, true, SP_TRY, &held));
    for (int turn = 0; turn < 3; turn++) {
        OK(sp_pin_local(cx, memory[1] + 5, 10, true, SP_FILL, &held));
        CHECK(held.region.address == (uintptr_t)memory[1] && held.key == (uintptr_t)memory[1] / PAGE);
        OK(sp_release(client, &held));
    }
    FAILS(SP_INVALID, sp_release(client, &held));
    OK(sp_pin_local(cx, memory, sizeof memory, true, SP_TRY_PARTIAL, &held));
    CHECK(held.region.address == (uintptr_t)memory[1] && device.pinned == 1);
    OK(sp_release(client, &held));

    for (size_t page = 2; page < 12; page++) {
        OK(sp_pin_local(cx, memory[page], PAGE, true, SP_FILL, &held));
        OK(sp_release(client, &held));
    }
    OK(sp_pin_usage(client, &usage));
    CHECK(usage.pins == 11 && usage.evictions == 11 - VICTIMS && device.pinned == VICTIMS);
    OK(sp_prepin(client, memory[20], PAGE, true));
    OK(sp_pin_local(cx, memory[20], 1, true, SP_TRY, &held));
    OK(sp_release(client, &held));

    OK(sp_invalidate(client, memory, sizeof memory));
    FAILS(SP_NOT_PINNED, sp_pin_local(cx, memory[11], 1, true, SP_TRY, &held));
    OK(sp_reap(client));
    CHECK(device.pinned == 0);

    device.refuses = true;
    FAILS(SP_PIN_REFUSED, sp_pin_local(cx, memory, 1, true, SP_FILL, &held));
    CHECK(last_error_has(cx, "error 77"));
    device.refuses = false;
    FAILS(SP_OVER_LIMIT, sp_pin_local(cx, memory, 2 * PAGE, true, SP_FILL, &held));
    FAILS(SP_NULL, sp_pin_local(cx, NULL, 1, true, SP_FILL, &held));
    FAILS(SP_INVALID, sp_pin_local(cx, memory, 1, true, 3, &held));
}

static void pinned(sp_status status, sp_pin *held, void *is_done) {
    OK(status);
    CHECK(held->key == held->region.address / PAGE + BOUND);
    OK(sp_release(client, held));
    *(bool *)is_done = true;
}

static void check_remote(void) {
    sp_exposure exposure;
    OK(sp_expose(client, memory, sizeof memory, true, &exposure));
    sp_remote theirs = exchange(exposure.remote);
    uint64_t bases[ranks];
    bases[rank] = (uintptr_t)memory;
    OK(sp_all_gather(cx, NULL, bases, sizeof bases));

    sp_pin held;
    for (size_t page = 0; page < PAGES; page++) {
        sp_remote range = sp_slice(theirs, page * PAGE + 8, 16);
        FAILS(SP_NOT_PINNED, sp_pin_remote(cx, range, SP_TRY, &held));
        OK(sp_pin_remote(cx, range, SP_FILL, &held));
        CHECK(held.region.address == bases[right] + page * PAGE + 8 && held.region.len == 16);
        CHECK(held.key == bases[right] / PAGE + page + BOUND);
        OK(sp_release(client, &held));
        OK(sp_pin_remote(cx, range, SP_TRY, &held));
        OK(sp_release(client, &held));
    }
    OK(sp_pin_remote(cx, theirs, SP_TRY_PARTIAL, &held));
    OK(sp_release(client, &held));
    bool is_done = false;
    FAILS(SP_NULL, sp_start_pin(cx, sp_slice(theirs, 0, 1), NULL, NULL));
    OK(sp_start_pin(cx, sp_slice(theirs, 0, 1), pinned, &is_done));
    OK(sp_wait_until(cx, is_set, &is_done));
    CHECK(device.bound > 0 && device.bound < PAGES);

    OK(sp_barrier(cx, NULL));
    OK(sp_withdraw(cx, &exposure));
    OK(sp_barrier(cx, NULL));
    CHECK(device.bound == 0 && device.exported == 0 && device.pinned == 0);
}

void check_pins(void) {
    check_local();
    if (ranks > 1) check_remote();
}
