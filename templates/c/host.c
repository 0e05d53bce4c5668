// The host: a Linux program that has the agent divide two numbers.
#include <inttypes.h>
#include <standpipe.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "messages.h"

static const uint64_t TIMEOUT_NANOSECONDS = 10000000000;

typedef struct {
    bool has_come;
    uint32_t quotient;
} answer;

static void take_answer(sp_token *token, const sp_arrival *arrival, void *user) {
    (void)token;
    if (arrival->message.len == sizeof(uint32_t)) {
        *(answer *)user = (answer){true, *(const uint32_t *)arrival->message.payload};
    }
}

static bool has_come(void *user) { return ((answer *)user)->has_come; }

static void print_entry(void *user, const sp_log_entry *entry) {
    (void)user;
    if (entry->kind != SP_LOG_DEFMT) printf("agent: %s\n", entry->bytes);
}

static int report(sp_context *cx) {
    char why[512];
    sp_last_error(cx, why, sizeof why);
    fflush(stdout);
    fprintf(stderr, "host: %s\n", why);
    return 1;
}

static uint32_t number(const char *text) {
    char *end;
    long long value = strtoll(text, &end, 10);
    if (end == text || *end || value < 0 || value > UINT32_MAX) {
        fprintf(stderr, "host: bad number \"%s\"\n", text);
        exit(1);
    }
    return (uint32_t)value;
}

int main(int count, char **arguments) {
    if (count != 5) {
        fprintf(stderr, "host: arguments: WINDOW DOORBELL|none DIVIDEND DIVISOR\n");
        return 1;
    }
    division asked = {number(arguments[3]), number(arguments[4])};

    // On a board, these are a UIO device or a PCI device, and its interrupt.
    sp_window_file window = {.path = arguments[1], .len = WINDOW_BYTES};
    if (strcmp(arguments[2], "none") != 0) window.socket_path = arguments[2];

    sp_client *client;
    sp_context *cx;
    answer got = {0};
    if (sp_init_window(NULL, &window, &client) || // waits for the agent
        sp_on(client, QUOTIENT, SP_PLAIN, take_answer, &got) || sp_open(client, 0, &cx)) {
        return report(NULL);
    }

    sp_message request = {.number = DIVIDE, .payload = &asked, .len = sizeof asked};
    bool has_failed = sp_set_timeout(cx, TIMEOUT_NANOSECONDS) ||
                      sp_send(cx, (sp_endpoint){SP_AGENT, 0}, &request) ||
                      sp_wait_until(cx, has_come, &got) || sp_finish(cx);
    if (sp_read_log(client, print_entry, NULL)) return report(NULL);
    if (has_failed) return report(cx);
    printf("host: %" PRIu32 " / %" PRIu32 " = %" PRIu32 "\n", asked.dividend, asked.divisor, got.quotient);
    return sp_close(client) ? report(NULL) : 0;
}
