/*
 * The 8-byte cases of `ucp_transfers.c` and `ucp_messages.c`, by Standpipe's C API.
 *
 * Usage: sp_words put|get|fetch-add|am-flood|am-roundtrip
 */
#define _GNU_SOURCE
#include <standpipe.h>
#include <stdlib.h>
#include <string.h>

#include "measure.h"

#define OFFSET_COUNT 1024
#define SPAN 16384
#define WORD sizeof(uint64_t)
#define PATTERN UINT64_C(0x0807060504030201)
/* As the number of messages to expect: there are no more batches. */
#define STOP UINT64_MAX

enum handler { DATA, EXPECT, ACKNOWLEDGE };

static sp_context *cx;
static sp_endpoint peer;

static void fail(void)
{
    char why[200];
    sp_last_error(cx, why, sizeof why);
    errx(1, "%s", why);
}

static inline void check(sp_status status)
{
    if (status != SP_OK)
        fail();
}

/* Put, get and fetch-add. The target's words start as their own offsets. */

static size_t offsets[OFFSET_COUNT];
static sp_remote memory;
static sp_domain domain;
static uint64_t buffer = PATTERN, added;

static double put_batch(uint64_t count)
{
    double start = now_ns();
    for (uint64_t i = 0; i < count; i++)
        check(sp_put(cx, sp_slice(memory, offsets[i % OFFSET_COUNT], WORD), &buffer, WORD));
    return now_ns() - start;
}

static double get_batch(uint64_t count)
{
    double start = now_ns();
    for (uint64_t i = 0; i < count; i++)
        check(sp_get(cx, sp_slice(memory, offsets[i % OFFSET_COUNT], WORD), &buffer, WORD));
    double elapsed = now_ns() - start;
    if (buffer != offsets[(count - 1) % OFFSET_COUNT])
        errx(1, "a get returned the wrong data");
    return elapsed;
}

static double add_batch(uint64_t count)
{
    double start = now_ns();
    for (uint64_t i = 0, one = 1; i < count; i++)
        check(sp_fetch(cx, &domain, memory, SP_ADD, &one, &buffer));
    double elapsed = now_ns() - start;
    if (buffer != (added += count) - 1)
        errx(1, "a fetch-add returned the wrong value");
    return elapsed;
}

static double time_accesses(size_t rank, batch_fn batch)
{
    sp_symmetric block;
    uint64_t *own;
    for (size_t entry = 0; entry < OFFSET_COUNT; entry++)
        offsets[entry] = random() % (SPAN / WORD) * WORD;
    check(sp_alloc(cx, SPAN, &block));
    check(sp_address(cx, sp_on_rank(block, rank), (void **)&own));
    for (size_t at = 0; at < SPAN / WORD; at++)
        own[at] = at * WORD;
    memory = sp_on_rank(block, 1);
    check(sp_domain_create(cx, NULL, SP_U64, SP_ADD, 0, &domain));

    double ns_per_op = rank == 0 ? measure_ns_per_op(batch) : 0;
    check(sp_barrier(cx, NULL));
    for (size_t entry = 0; rank == 1 && batch == put_batch && entry < OFFSET_COUNT; entry++)
        if (own[offsets[entry] / WORD] != PATTERN)
            errx(1, "a put left the wrong data");
    return ns_per_op;
}

/* Messages. Each ping carries its number, so a stale answer fails the check. */

static uint64_t sent, received, expected, checksum;
static bool acknowledged;

static inline void send_word(enum handler number, uint64_t word)
{
    check(sp_send(cx, peer, &(sp_message){.number = number, .payload = &word, .len = WORD}));
}

static inline uint64_t word_of(const sp_arrival *arrival)
{
    return *(const uint64_t *)arrival->message.payload;
}

#define HANDLER(name) static void name(sp_token *token, const sp_arrival *arrival, void *unused)

HANDLER(on_expect)
{
    expected = word_of(arrival);
}

HANDLER(on_ping)
{
    check(sp_reply(token, &arrival->message));
}

HANDLER(on_pong)
{
    if (word_of(arrival) != ++received)
        errx(1, "the answer differs from the request");
}

HANDLER(on_flood)
{
    checksum += word_of(arrival);
    received++;
}

HANDLER(on_acknowledge)
{
    checksum = word_of(arrival);
    acknowledged = true;
}

static bool is_answered(void *unused)
{
    return received == sent;
}

static double round_trips(uint64_t count)
{
    double start = now_ns();
    while (count--) {
        send_word(DATA, ++sent);
        check(sp_wait_until(cx, is_answered, NULL));
    }
    return now_ns() - start;
}

static double flood(uint64_t count)
{
    acknowledged = false;
    send_word(EXPECT, count);
    double start = now_ns();
    for (uint64_t i = 0; i < count; i++)
        send_word(DATA, PATTERN);
    while (!acknowledged)
        check(sp_poll(cx, NULL));
    double elapsed = now_ns() - start;
    if (checksum != count * PATTERN)
        errx(1, "the receiver's checksum is wrong");
    return elapsed;
}

static bool has_batch_ended(void *unused)
{
    return expected == STOP || (expected != 0 && received == expected);
}

static double time_messages(size_t rank, batch_fn batch)
{
    if (rank == 0) {
        double ns_per_op = measure_ns_per_op(batch);
        send_word(EXPECT, STOP);
        return ns_per_op;
    }
    for (;;) {
        check(sp_wait_until(cx, has_batch_ended, NULL));
        if (expected == STOP)
            return 0;
        uint64_t sum = checksum;
        expected = received = checksum = 0;
        send_word(ACKNOWLEDGE, sum);
    }
}

static const struct {
    const char *name;
    double (*time)(size_t rank, batch_fn batch);
    batch_fn batch;
} CASES[] = {
    {"put", time_accesses, put_batch},
    {"get", time_accesses, get_batch},
    {"fetch-add", time_accesses, add_batch},
    {"am-flood", time_messages, flood},
    {"am-roundtrip", time_messages, round_trips},
};

int main(int argc, char **argv)
{
    size_t at = 0;
    while (argc != 2 || strcmp(argv[1], CASES[at].name) != 0)
        if (++at == sizeof CASES / sizeof *CASES)
            errx(2, "usage: sp_words put|get|fetch-add|am-flood|am-roundtrip");

    sp_client *client;
    sp_info job;
    check(sp_init(NULL, &client));
    check(sp_client_info(client, &job));
    if (job.ranks != 2)
        errx(2, "two ranks are needed");
    pin_to_allowed_core(job.rank);
    peer.rank = 1 - job.rank;
    sp_handler on_data = CASES[at].batch == flood ? on_flood : job.rank == 0 ? on_pong : on_ping;
    check(sp_on(client, DATA, SP_PLAIN, on_data, NULL));
    check(sp_on(client, EXPECT, SP_PLAIN, on_expect, NULL));
    check(sp_on(client, ACKNOWLEDGE, SP_PLAIN, on_acknowledge, NULL));
    check(sp_open(client, 0, &cx));
    check(sp_barrier(cx, NULL));

    double ns_per_op = CASES[at].time(job.rank, CASES[at].batch);
    check(sp_finish(cx));
    if (job.rank == 0)
        report(CASES[at].name, WORD, ns_per_op);
    return sp_close(client);
}
