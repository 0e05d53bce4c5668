// Messages of each kind, replies, and what a handler may not do.
#include "checks.h"

enum { LARGE = 5000 };

static struct {
    bool has_result, has_landed, has_streamed, was_relayed, has_reentered;
    uint64_t result, streamed;
    unsigned relay_runs;
} seen;

static uint8_t pattern(size_t sender, size_t at) { return (uint8_t)(sender * 31 + at % 251); }

static void square(sp_token *token, const sp_arrival *arrival, void *user) {
    const sp_message *asked = &arrival->message;
    CHECK(user == &seen && arrival->source.rank == left && asked->number == SQUARE);
    if (asked->len == 0) {
        FAILS(SP_NULL, sp_reply(token, &(sp_message){.number = RESULT, .len = 1}));
        return;
    }
    CHECK(asked->len == 8 && asked->arg_count == 2);
    uint64_t x = *(const uint64_t *)asked->payload, y = x * x + asked->args[0] * asked->args[1];
    sp_message answer = {.number = RESULT, .payload = &y, .len = sizeof y};
    FAILS(SP_NULL, sp_reply(token, NULL));
    FAILS(SP_NULL, sp_reply(NULL, &answer));
    OK(sp_reply(token, &answer));
    FAILS(SP_INVALID, sp_reply(token, &answer));
    CHECK(last_error_has(cx, "answered already"));
}

static void result(sp_token *token, const sp_arrival *arrival, void *user) {
    (void)token;
    *(uint64_t *)user = *(const uint64_t *)arrival->message.payload;
    seen.has_result = true;
}

// A request's last byte is answered into the requester's own block, which is at the same place.
static void landing(sp_token *token, const sp_arrival *arrival, void *block) {
    uint8_t last;
    OK(sp_token_read(token, sp_slice(arrival->landed, arrival->total - 1, 1), &last, 1));
    if (arrival->total == 1) {
        CHECK(last == pattern(rank, LARGE - 1));
        OK(sp_token_write(token, arrival->landed, "!", 1));
        seen.has_landed = true;
        return;
    }
    CHECK(arrival->total == LARGE && sp_remote_rank(arrival->landed) == rank);
    sp_remote back = sp_slice(sp_on_rank(*(sp_symmetric *)block, left), LARGE, 1);
    OK(sp_reply_long(token, &(sp_message){.number = LANDING, .payload = &last, .len = 1}, back));
}

static void piece(sp_token *token, const sp_arrival *arrival, void *user) {
    (void)token, (void)user;
    const uint8_t *bytes = arrival->message.payload;
    CHECK(arrival->offset == seen.streamed && arrival->total == LARGE);
    CHECK(bytes[0] == pattern(left, arrival->offset));
    seen.streamed += arrival->message.len;
    seen.has_streamed = seen.streamed == LARGE;
}

static void relay(sp_token *token, const sp_arrival *arrival, void *user) {
    (void)arrival, (void)user;
    if (++seen.relay_runs < 3) OK(sp_token_run_again(token));
    else OK(sp_token_send(token, (sp_endpoint){right, 0}, &(sp_message){.number = RELAYED}));
}

static void raise_flag(sp_token *token, const sp_arrival *arrival, void *flag) {
    (void)token, (void)arrival;
    *(bool *)flag = true;
}

static void reenter(sp_token *token, const sp_arrival *arrival, void *flag) {
    FAILS(SP_BUSY, sp_poll(cx, NULL));
    FAILS(SP_BUSY, sp_send(cx, arrival->source, &arrival->message));
    FAILS(SP_BUSY, sp_barrier(cx, NULL));
    FAILS(SP_BUSY, sp_finish(cx));
    FAILS(SP_BUSY, sp_close(client));
    raise_flag(token, arrival, flag);
}

static sp_symmetric block;

void register_handlers(void) {
    FAILS(SP_NULL, sp_on(client, SQUARE, SP_PLAIN, NULL, NULL));
    FAILS(SP_INVALID, sp_on(client, SQUARE, 9, square, NULL));
    FAILS(SP_OVER_LIMIT, sp_on(client, HANDLERS, SP_PLAIN, square, NULL));
    OK(sp_on(client, SQUARE, SP_PLAIN, square, &seen));
    FAILS(SP_INVALID, sp_on(client, SQUARE, SP_PLAIN, result, NULL));
    OK(sp_on(client, RESULT, SP_PLAIN, result, &seen.result));
    OK(sp_on(client, LANDING, SP_LONG, landing, &block));
    OK(sp_on(client, PIECES, SP_STREAM, piece, NULL));
    OK(sp_on(client, RELAY, SP_PLAIN, relay, NULL));
    OK(sp_on(client, RELAYED, SP_PLAIN, raise_flag, &seen.was_relayed));
    OK(sp_on(client, REENTER, SP_PLAIN, reenter, &seen.has_reentered));
}

static void check_refusals(sp_endpoint to, const uint8_t *data) {
    static const uint32_t args[17];
    FAILS(SP_NULL, sp_send(cx, to, NULL));
    FAILS(SP_NULL, sp_send(cx, to, &(sp_message){.len = 1}));
    FAILS(SP_NULL, sp_send(cx, to, &(sp_message){.arg_count = 1}));
    FAILS(SP_INVALID, sp_send(cx, to, &(sp_message){.payload = data, .len = SIZE_MAX}));
    FAILS(SP_INVALID, sp_send(cx, (sp_endpoint){ranks, 0}, &(sp_message){0}));
    FAILS(SP_OVER_LIMIT, sp_send(cx, to, &(sp_message){.args = args, .arg_count = 17}));
    FAILS(SP_OVER_LIMIT, sp_send(cx, to, &(sp_message){.payload = data, .len = LARGE}));
    CHECK(last_error_has(cx, "5000 is over the limit of 1024"));
    /* The program has set `medium` itself, so its variable would not help. */
    CHECK(!last_error_has(cx, "STANDPIPE_"));
    OK(sp_send(cx, to, &(sp_message){.number = UNHANDLED}));
    FAILS(SP_NO_HANDLER, sp_wait_until(cx, is_set, &(bool){false}));
    OK(sp_send(cx, to, &(sp_message){.number = SQUARE}));
    FAILS(SP_NO_REPLY, sp_wait_until(cx, is_set, &(bool){false}));
}

void check_messages(void) {
    sp_endpoint to = {right, 0};
    uint64_t x = rank + 3;
    OK(sp_try_send(cx, to, &(sp_message){SQUARE, &x, sizeof x, (uint32_t[]){6, 7}, 2}));
    OK(sp_wait_until(cx, is_set, &seen.has_result));
    CHECK(seen.result == x * x + 42);

    uint8_t data[LARGE], back;
    for (size_t at = 0; at < LARGE; at++) data[at] = pattern(rank, at);
    OK(sp_alloc(cx, LARGE + 1, &block));
    OK(sp_barrier(cx, NULL));
    sp_message large = {.number = LANDING, .payload = data, .len = LARGE};
    OK(sp_send_long(cx, to, &large, sp_on_rank(block, right)));
    OK(sp_wait_until(cx, is_set, &seen.has_landed));
    OK(sp_get(cx, sp_slice(sp_on_rank(block, rank), LARGE, 1), &back, 1));
    CHECK(back == '!');

    large.number = PIECES;
    OK(sp_send_stream(cx, to, &large));
    OK(sp_send(cx, to, &(sp_message){.number = RELAY}));
    OK(sp_send(cx, to, &(sp_message){.number = REENTER}));
    OK(sp_quiesce(cx));
    CHECK(seen.has_streamed && seen.was_relayed && seen.relay_runs == 3 && seen.has_reentered);
    OK(sp_free(cx, block));
    FAILS(SP_STALE, sp_put(cx, sp_on_rank(block, right), data, 1));
    check_refusals(to, data);
}
