// Holds the header's constant sizes against the library's own. Linux and a Cortex-M3 both run it.
#include <standpipe.h>

static int32_t pin(void *user, sp_region region, bool writable, size_t *key) {
    (void)user, (void)region, (void)writable;
    *key = 0;
    return 0;
}

static void unpin(void *user, sp_region region, size_t key) { (void)user, (void)region, (void)key; }

// Takes the next digit of a number, as a choice between two values.
static size_t choose(unsigned *number, size_t low, size_t high) {
    size_t chosen = *number % 2 ? high : low;
    *number /= 2;
    return chosen;
}

// Calls `report` with each macro's value and the real size, for each mix of low and high limits.
static bool each_size(void (*report)(const char *name, unsigned mix, size_t constant, size_t real)) {
    static sp_window_setup setup;
    for (unsigned mix = 0; mix < 1u << 11; mix++) {
        unsigned rest = mix;
        sp_limits *it = &setup.config.limits;
        it->contexts = choose(&rest, 1, 2 + mix % 11), it->handlers = choose(&rest, 1, 300);
        it->medium = choose(&rest, 256, 8192), it->descriptors = choose(&rest, 0, 70);
        it->exposures = choose(&rest, 0, 90), it->segment = choose(&rest, 0, 10001);
        it->allocations = choose(&rest, 0, 110), it->teams = choose(&rest, 1, 5);
        it->scratch = choose(&rest, 0, 50000), it->ring_slots = choose(&rest, 2, 64);
        it->ring_bytes = mix % 3 ? 0 : 4096;
        sp_budget *budget = &setup.config.budget;
        size_t few = 2 * it->contexts, many = choose(&rest, few, 43 * it->contexts), each = mix % 5 ? 32 : 1;
        sp_amount *amounts[] = {&budget->victim, &budget->peers, &budget->prepinned};
        for (size_t at = 0; at < 3; at++) {
            amounts[at]->regions = at == mix % 7 % 3 ? many : few;
            amounts[at]->bytes = amounts[at]->regions * each * 4096;
        }
        budget->region_bytes = each * 4096, budget->key_bytes = mix % 13 ? 0 : 100;

        const sp_protocol *transfers = sp_protocol_transfers();
        size_t messages, with_transfers, all, pinned, memory;
        setup.config.pinner.pin = NULL;
        uint64_t segment = it->segment;
        size_t descriptors = it->descriptors;
        it->segment = it->descriptors = 0;
        if (sp_window_sizes_with(&setup, NULL, 0, &messages, &memory)) return false;
        it->segment = segment, it->descriptors = descriptors;
        if (sp_window_sizes_with(&setup, &transfers, 1, &with_transfers, &memory) ||
            sp_window_sizes(&setup, &all, &memory)) {
            return false;
        }
        setup.config.pinner.pin = pin, setup.config.pinner.unpin = unpin;
        if (sp_window_sizes(&setup, &pinned, &memory)) return false;
        if (memory != SP_WINDOW_BYTES(it->contexts, it->ring_slots, it->ring_bytes, it->medium)) return false;
        report("SP_MESSAGES_BYTES", mix,
               SP_MESSAGES_BYTES(it->contexts, it->ring_slots, it->ring_bytes, it->medium, it->handlers), messages);
        report("SP_TRANSFERS_BYTES", mix, SP_TRANSFERS_BYTES(it->contexts, it->descriptors, it->exposures, it->segment),
               with_transfers - messages);
        report("SP_OTHERS_BYTES", mix,
               SP_OTHERS_BYTES(it->contexts, it->medium, it->descriptors, it->allocations, it->teams, it->scratch),
               all - with_transfers);
        report("SP_PINNER_BYTES", mix,
               SP_PINNER_BYTES(it->contexts, it->medium, it->descriptors, many + 2 * few, (many + 2 * few) * each),
               pinned - all);
    }
    return true;
}
