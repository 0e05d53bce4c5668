/*
 * The `am-roundtrip`, `am-flood` and `am-prepared` cases of `standpipe bench`, on UCP.
 *
 * Usage: ucp_messages CASE BYTES [OPTION...]. The options choose among ways to use the API:
 *   -H    carry the payload in the header, as UCP advises for small messages
 *   -w N  let N sends be incomplete at once
 *   -r N  let N rendezvous receives be incomplete at once
 *   -s    receive rendezvous messages in UCX's shared memory, which the sender can write
 */
#define _GNU_SOURCE
#include <stdbool.h>
#include <string.h>

#include "measure.h"
#include "ucp_pair.h"

enum handler { DATA, EXPECT, ACKNOWLEDGE };

#define MAX_WINDOW 256
#define CACHE_LINE 64
#define PAGE 4096
/* As the number of messages to expect: there are no more batches. */
#define STOP UINT64_MAX

static size_t bytes;
static bool in_header, shared_inboxes, fills;
static unsigned send_window = 16, receive_window = 1;

static char *payload;
static unsigned sends_in_flight;
static uint64_t sent, received, expected, checksum;
static bool acknowledged;

static void on_sent(void *request, ucs_status_t status, void *unused)
{
    CHECK(status);
    sends_in_flight--;
    ucp_request_free(request);
}

static inline void send_payload(void)
{
    static const ucp_request_param_t params = {
        .op_attr_mask = UCP_OP_ATTR_FIELD_CALLBACK | UCP_OP_ATTR_FIELD_MEMORY_TYPE,
        .cb.send = on_sent,
        .memory_type = UCS_MEMORY_TYPE_HOST,
    };
    ucs_status_ptr_t request = in_header
                                   ? ucp_am_send_nbx(peer, DATA, payload, bytes, NULL, 0, &params)
                                   : ucp_am_send_nbx(peer, DATA, NULL, 0, payload, bytes, &params);
    if (request == NULL)
        return;
    if (UCS_PTR_IS_ERR(request))
        CHECK(UCS_PTR_STATUS(request));
    sends_in_flight++;
    while (sends_in_flight >= send_window)
        ucp_worker_progress(worker);
}

static void send_word(enum handler id, uint64_t word)
{
    complete(ucp_am_send_nbx(peer, id, &word, sizeof word, NULL, 0, &(ucp_request_param_t){0}));
}

static inline uint64_t read_word(const void *at)
{
    uint64_t word;
    memcpy(&word, at, sizeof word);
    return word;
}

static void set_handler(enum handler id, ucp_am_recv_callback_t callback)
{
    ucp_am_handler_param_t params = {
        .field_mask = UCP_AM_HANDLER_PARAM_FIELD_ID | UCP_AM_HANDLER_PARAM_FIELD_CB |
                      UCP_AM_HANDLER_PARAM_FIELD_FLAGS,
        .id = id,
        .cb = callback,
        .flags = UCP_AM_FLAG_WHOLE_MSG,
    };
    CHECK(ucp_worker_set_am_recv_handler(worker, &params));
}

#define HANDLER(name)                                                                              \
    static ucs_status_t name(void *unused, const void *header, size_t header_length, void *data,   \
                             size_t length, const ucp_am_recv_param_t *params)

HANDLER(on_expect)
{
    expected = read_word(header);
    return UCS_OK;
}

/* Round trip. Each ping carries its number, so a stale answer fails the check. */

HANDLER(on_ping)
{
    if (params->recv_attr & UCP_AM_RECV_ATTR_FLAG_RNDV)
        errx(1, "the round trip is for eager sizes only");
    /* `data` dies with this call, which a queued send would outlive. */
    memcpy(payload, in_header ? header : data, bytes);
    send_payload();
    return UCS_OK;
}

HANDLER(on_pong)
{
    if (read_word(in_header ? header : data) != ++received)
        errx(1, "the answer differs from the request");
    return UCS_OK;
}

static double round_trips(uint64_t count)
{
    double start = now_ns();
    while (count--) {
        sent++;
        memcpy(payload, &sent, sizeof sent);
        send_payload();
        while (received != sent)
            ucp_worker_progress(worker);
    }
    return now_ns() - start;
}

static void answer_pings(void)
{
    while (expected != STOP)
        ucp_worker_progress(worker);
}

/* Flood. Rendezvous offers wait in a queue until an inbox is free. */

static void *offers[MAX_WINDOW];
static unsigned offers_queued, offers_taken;
/* A stack, so that the inbox most likely to be in cache is used first. */
static char *free_inboxes[MAX_WINDOW];
static unsigned free_inbox_count;
static ucp_mem_h inbox_handle;

static inline uint64_t sum_lines(const char *data, size_t length)
{
    uint64_t sum = 0;
    for (size_t at = 0; at + sizeof sum <= length; at += CACHE_LINE)
        sum += read_word(data + at);
    return sum;
}

static inline void deliver(const void *data, size_t length)
{
    checksum += sum_lines(data, length);
    received++;
}

HANDLER(on_flood)
{
    if (params->recv_attr & UCP_AM_RECV_ATTR_FLAG_RNDV) {
        offers[offers_queued++ % MAX_WINDOW] = data;
        return UCS_INPROGRESS;
    }
    deliver(in_header ? header : data, header_length + length);
    return UCS_OK;
}

static void on_inbox_filled(void *request, ucs_status_t status, size_t length, void *inbox)
{
    CHECK(status);
    deliver(inbox, length);
    free_inboxes[free_inbox_count++] = inbox;
    ucp_request_free(request);
}

static void take_offer(void)
{
    char *inbox = free_inboxes[--free_inbox_count];
    ucp_request_param_t params = {
        .op_attr_mask = UCP_OP_ATTR_FIELD_CALLBACK | UCP_OP_ATTR_FIELD_USER_DATA |
                        UCP_OP_ATTR_FIELD_MEMORY_TYPE | UCP_OP_ATTR_FLAG_NO_IMM_CMPL |
                        (shared_inboxes ? UCP_OP_ATTR_FIELD_MEMH : 0),
        .cb.recv_am = on_inbox_filled,
        .user_data = inbox,
        .memory_type = UCS_MEMORY_TYPE_HOST,
        .memh = inbox_handle,
    };
    void *offer = offers[offers_taken++ % MAX_WINDOW];
    ucs_status_ptr_t request = ucp_am_recv_data_nbx(worker, offer, inbox, bytes, &params);
    if (UCS_PTR_IS_ERR(request))
        CHECK(UCS_PTR_STATUS(request));
}

static void absorb_floods(void)
{
    size_t length = receive_window * bytes;
    char *inboxes =
        shared_inboxes ? allocate_shared(length, &inbox_handle) : aligned_alloc(PAGE, length);
    for (; free_inbox_count < receive_window; free_inbox_count++)
        free_inboxes[free_inbox_count] = inboxes + free_inbox_count * bytes;

    while (expected != STOP) {
        ucp_worker_progress(worker);
        while (offers_taken != offers_queued && free_inbox_count > 0)
            take_offer();
        if (expected != 0 && received == expected) {
            uint64_t sum = checksum;
            expected = received = checksum = 0;
            send_word(ACKNOWLEDGE, sum);
        }
    }
}

HANDLER(on_acknowledge)
{
    checksum = read_word(header);
    acknowledged = true;
    return UCS_OK;
}

/* Sends complete in order, so with as many buffers as the window has sends, the next is free. */
static uint64_t fill_next_buffer(uint64_t number)
{
    static char *buffers;
    if (buffers == NULL)
        buffers = aligned_alloc(PAGE, send_window * bytes);
    payload = buffers + number % send_window * bytes;
    memset(payload, number, bytes);
    return read_word(payload) * ((bytes - sizeof number) / CACHE_LINE + 1);
}

static double flood(uint64_t count)
{
    uint64_t sum = fills ? 0 : count * sum_lines(payload, bytes);
    acknowledged = false;
    send_word(EXPECT, count);
    double start = now_ns();
    for (uint64_t i = 0; i < count; i++) {
        if (fills)
            sum += fill_next_buffer(i);
        send_payload();
    }
    while (!acknowledged)
        ucp_worker_progress(worker);
    double elapsed = now_ns() - start;
    if (checksum != sum)
        errx(1, "the receiver's checksum is wrong");
    return elapsed;
}

static void usage(void)
{
    errx(2, "usage: ucp_messages am-roundtrip|am-flood|am-prepared BYTES [-H] [-s] [-w N] [-r N]");
}

static unsigned parse_window(const char *text)
{
    int window = atoi(text);
    if (window < 1 || window > MAX_WINDOW)
        errx(2, "a window is from 1 to %d", MAX_WINDOW);
    return window;
}

int main(int argc, char **argv)
{
    for (int option; (option = getopt(argc, argv, "Hsw:r:")) != -1;) {
        switch (option) {
        case 'H': in_header = true; break;
        case 's': shared_inboxes = true; break;
        case 'w': send_window = parse_window(optarg); break;
        case 'r': receive_window = parse_window(optarg); break;
        default: usage();
        }
    }
    if (argc - optind != 2)
        usage();
    const char *name = argv[optind];
    fills = strcmp(name, "am-prepared") == 0;
    bool flooding = fills || strcmp(name, "am-flood") == 0;
    bytes = strtoul(argv[optind + 1], NULL, 10);
    if (bytes < sizeof(uint64_t) || (!flooding && strcmp(name, "am-roundtrip") != 0))
        usage();

    start_pair(UCP_FEATURE_AM);
    payload = aligned_alloc(PAGE, bytes);
    for (size_t i = 0; i < bytes; i++)
        payload[i] = 1 + i % 251;
    set_handler(DATA, flooding ? on_flood : rank == 0 ? on_pong : on_ping);
    set_handler(EXPECT, on_expect);
    set_handler(ACKNOWLEDGE, on_acknowledge);
    meet();

    double ns_per_op = 0;
    if (rank == 0) {
        ns_per_op = measure_ns_per_op(flooding ? flood : round_trips);
        send_word(EXPECT, STOP);
    } else if (flooding) {
        absorb_floods();
    } else {
        answer_pings();
    }
    finish_pair();
    report(name, bytes, ns_per_op);
}
