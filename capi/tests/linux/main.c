// Checks the C API on any number of ranks, or with `window`, `agent` or `observing` and a path, in that new file.
// With `crowd`, the last rank dies.
#include <stdio.h>
#include <stdlib.h>

#include "checks.h"

sp_client *client;
sp_context *cx, *spare;
size_t rank, ranks, left, right;
static _Atomic unsigned checks;

void check(bool holds, const char *text, const char *file, int line) {
    checks++;
    if (holds) return;
    fprintf(stderr, "%s:%d: on rank %zu: %s\n", file, line, rank, text);
    exit(1);
}

void expect(sp_status got, sp_status wanted, const char *file, int line) {
    char own[200], others[200], text[600] = "";
    if (got != wanted) {
        sp_last_error(cx, own, sizeof own);
        sp_last_error(NULL, others, sizeof others);
        snprintf(text, sizeof text, "\"%s\", not \"%s\" (%s; %s)", sp_status_text(got),
                 sp_status_text(wanted), own, others);
    }
    check(got == wanted, text, file, line);
}

bool last_error_has(sp_context *context, const char *words) {
    char text[200];
    sp_last_error(context, text, sizeof text);
    return strstr(text, words) != NULL;
}

bool is_set(void *flag) { return *(bool *)flag; }

sp_remote exchange(sp_remote own) {
    sp_remote all[ranks];
    all[rank] = own;
    OK(sp_all_gather(cx, NULL, all, sizeof all));
    return all[right];
}

static void start(void) {
    sp_config config = {.limits = {.contexts = 2, .handlers = HANDLERS, .medium = 1024}};
    configure_pins(&config);
    FAILS(SP_NULL, sp_init(&config, NULL));
    OK(sp_init(&config, &client));

    sp_info info;
    OK(sp_client_info(client, &info));
    CHECK(info.limits.contexts == 2 && info.limits.medium == 1024 && info.limits.descriptors != 0);
    rank = info.rank, ranks = info.ranks;
    left = (rank + ranks - 1) % ranks, right = (rank + 1) % ranks;

    register_handlers();
    OK(sp_open(client, 0, &cx));
    FAILS(SP_INVALID, sp_open(client, 0, &spare));
    FAILS(SP_INVALID, sp_open(client, 2, &spare));
    OK(sp_open(client, 1, &spare));
}

/* A limit that the program leaves to the environment is named with its variable. */
static void check_advice(void) {
    static sp_remote blocks[1 << 16];
    size_t count = 0;
    while (sp_alloc_local(cx, 1, &blocks[count]) == SP_OK) {
        count++;
    }
    CHECK(last_error_has(cx, "(raise STANDPIPE_ALLOCATIONS)"));
    while (count != 0) {
        OK(sp_free_local(cx, blocks[--count]));
    }
}

static void check_errors(void) {
    char text[5];
    FAILS(SP_NULL, sp_poll(NULL, NULL));
    CHECK(sp_last_error(NULL, text, sizeof text) == strlen("`cx` is null"));
    CHECK(strcmp(text, "`cx`") == 0);
    CHECK(sp_last_error(NULL, NULL, 0) == strlen("`cx` is null"));
    CHECK(sp_last_error(spare, text, sizeof text) == 0 && text[0] == 0);
    FAILS(SP_NULL, sp_client_info(NULL, &(sp_info){0}));
    FAILS(SP_NULL, sp_abort(NULL, 1));
    FAILS(SP_NULL, sp_close(NULL));
    FAILS(SP_INVALID, sp_link_status(client));
    for (sp_status status = SP_OK; status <= SP_TOO_SMALL; status++) {
        CHECK(strcmp(sp_status_text(status), sp_status_text(-1)) != 0);
    }
}

int main(int count, char **arguments) {
    if (count == 3 && strcmp(arguments[1], "window") == 0) {
        check_sizes();
        check_window(arguments[2]);
    } else if (count == 3 && strcmp(arguments[1], "agent") == 0) {
        check_agent(arguments[2]);
    } else if (count == 3 && strcmp(arguments[1], "observing") == 0) {
        check_observing(arguments[2]);
    } else if (count == 3 && strcmp(arguments[1], "packets") == 0) {
        check_packets(arguments[2]);
    } else if (count == 2 && strcmp(arguments[1], "crowd") == 0) {
        start();
        check_inline_in_crowd();
    } else {
        start();
        check_errors();
        check_advice();
        check_messages();
        check_transfers();
        check_atomics();
        check_inline(getenv("STANDPIPE_TRANSFERS") == NULL);
        check_threads();
        check_collectives();
        check_pins();
        check_progress();
        FAILS(SP_INVALID, sp_poll(cx, NULL));
        OK(sp_close(client));
    }
    printf("rank %zu of %zu passed %u checks\n", rank, ranks, checks);
    return 0;
}
