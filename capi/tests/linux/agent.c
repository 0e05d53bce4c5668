// An `sp_agent` and its host, as two Linux processes with a file between them.
#define _POSIX_C_SOURCE 200809L
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "checks.h"

enum { ECHO, ECHOED, POINTER, STREAM, LONG, NOBODY };
enum { SLOTS = 4, MEDIUM = 512, BYTES = SP_WINDOW_BYTES(1, SLOTS, 0, MEDIUM), TEXT = 1300 };

static sp_agent agent;
static uint64_t frame[SP_AGENT_FRAME_WORDS(MEDIUM)];
static _Alignas(4) char text[TEXT], copy[TEXT];
static const sp_endpoint to_agent = {SP_AGENT, 0};

static bool agent_error_has(const char *words) {
    char error[200];
    sp_agent_last_error(&agent, error, sizeof error);
    return strstr(error, words) != NULL;
}

static sp_event next(sp_event_kind kind) {
    sp_event event;
    OK(sp_agent_receive(&agent, &event));
    CHECK(event.kind == kind);
    return event;
}

static void reenter(void *calls, uint64_t nanoseconds) {
    (void)nanoseconds;
    if (++*(int *)calls > 1) return;
    FAILS(SP_BUSY, sp_agent_try_send(&agent, &(sp_message){0}));
    OK(sp_agent_beat(&agent));
}

#ifdef SP_COHERENT_AGENT
static void clean(void *user, const void *start, size_t len) { (void)user, (void)start, (void)len; }
#endif

// No host is there yet.
static void check_misuse(sp_agent_setup good) {
    sp_event event;
    FAILS(SP_NULL, sp_agent_open(NULL, &good));
    FAILS(SP_NULL, sp_agent_receive(NULL, &event));
    FAILS(SP_INVALID, sp_agent_receive(&agent, &event));
    CHECK(agent_error_has("not open"));
    FAILS(SP_NULL, sp_agent_open(&agent, NULL));
    CHECK(agent_error_has("`setup` is null"));
    FAILS(SP_INVALID, sp_agent_beat(&agent));

#ifdef SP_COHERENT_AGENT
    FAILS(SP_INVALID, sp_agent_open(&agent, &(sp_agent_setup){.hooks.clean = clean}));
    CHECK(agent_error_has("rules out `clean`"));
#endif
    sp_agent_setup bad[] = {good, good, good, good, good};
    bad[0].len--, bad[1].medium = 300, bad[2].heartbeat_ms = 1, bad[3].frame = NULL, bad[4].frame_words--;
    const sp_status statuses[] = {SP_OVER_LIMIT, SP_INVALID, SP_INVALID, SP_NULL, SP_INVALID};
    for (size_t at = 0; at < 5; at++) FAILS(statuses[at], sp_agent_open(&agent, &bad[at]));
    CHECK(agent_error_has("SP_AGENT_FRAME_WORDS"));

    int sleeps = 0;
    good.hooks = (sp_agent_hooks){.user = &sleeps, .sleep = reenter};
    OK(sp_agent_open(&agent, &good));
    FAILS(SP_NULL, sp_agent_receive(&agent, NULL));
    FAILS(SP_WOULD_BLOCK, sp_agent_try_receive(&agent, &event));
    OK(sp_agent_wait(&agent, 0));
    CHECK(sleeps == 1);
    FAILS(SP_PEER_LOST, sp_agent_remote(&agent, &(sp_remote){0}));
    FAILS(SP_PEER_LOST, sp_agent_send(&agent, &(sp_message){0}));
    FAILS(SP_INVALID, sp_agent_reply(&agent, &(sp_message){0}));
    FAILS(SP_NULL, sp_agent_try_send(&agent, &(sp_message){.len = 1}));
    FAILS(SP_INVALID, sp_agent_try_send(&agent, &(sp_message){.payload = text, .len = SIZE_MAX}));
    CHECK(agent_error_has("`payload`"));
    FAILS(SP_OVER_LIMIT, sp_agent_try_send(&agent, &(sp_message){.payload = text, .len = MEDIUM + 1}));
}

static void be_agent(const sp_agent_setup *setup) {
    static _Alignas(4) char offered[TEXT + 4];
    OK(sp_agent_open(&agent, setup));
    OK(sp_agent_offer(&agent, offered, sizeof offered));
    next(SP_EVENT_CONNECTED);
    sp_event event = next(SP_EVENT_MESSAGE); // the stream before it has been refused
    CHECK(event.is_request && event.message.number == NOBODY);
    OK(sp_agent_refuse(&agent, NOBODY));
    OK(sp_agent_accept_all_kinds(&agent));
    event = next(SP_EVENT_MESSAGE);
    event.message.number = ECHOED;
    OK(sp_agent_reply(&agent, &event.message));
    FAILS(SP_INVALID, sp_agent_reply(&agent, &event.message));

    for (size_t got = 0; got < TEXT; got += event.message.len) {
        event = next(SP_EVENT_PIECE);
        CHECK(event.offset == got && event.total == TEXT);
        CHECK(memcmp(event.message.payload, text + got, event.message.len) == 0);
    }
    OK(sp_agent_send_stream(&agent, &(sp_message){.number = STREAM, .payload = text, .len = TEXT}));

    sp_remote ours, theirs = *(const sp_remote *)next(SP_EVENT_MESSAGE).message.payload;
    OK(sp_agent_put(&agent, theirs, text, TEXT));
    OK(sp_agent_get(&agent, sp_slice(theirs, 5, 999), copy, 999));
    CHECK(memcmp(copy, text + 5, 999) == 0);
    FAILS(SP_OUT_OF_BOUNDS, sp_agent_get(&agent, sp_slice(theirs, 0, 8), copy, 9));
    OK(sp_agent_remote(&agent, &ours));
    OK(sp_agent_send(&agent, &(sp_message){.number = POINTER, .payload = &ours, .len = sizeof ours}));
    next(SP_EVENT_SIGNAL);
    CHECK(memcmp(offered, text, TEXT) == 0 && offered[TEXT] == 3);
    void *landed;
    OK(sp_agent_local(&agent, next(SP_EVENT_LONG).landed, &landed));
    CHECK(landed == offered + 7 && memcmp(landed, "long", 4) == 0);

    OK(sp_agent_try_send(&agent, &(sp_message){.number = NOBODY}));
    FAILS(SP_NO_HANDLER, sp_agent_receive(&agent, &event));
    OK(sp_agent_send(&agent, &(sp_message){.number = POINTER, .payload = &ours, .len = sizeof ours}));
    next(SP_EVENT_DISCONNECTED);
    CHECK(agent_error_has("rank 0"));
    OK(sp_agent_fail(&agent));
    FAILS(SP_PEER_LOST, sp_agent_receive(&agent, &event));
}

static bool has_heard;
static sp_remote offer;

static void hear(sp_token *token, const sp_arrival *arrival, void *user) {
    (void)token, (void)user;
    const sp_message *message = &arrival->message;
    if (message->number == POINTER) offer = *(const sp_remote *)message->payload;
    if (message->number == ECHOED) CHECK(message->arg_count == 3 && message->args[2] == 9 && message->len == MEDIUM);
    if (message->number != POINTER) CHECK(memcmp(message->payload, text + arrival->offset, message->len) == 0);
    has_heard = arrival->offset + message->len == arrival->total;
}

static sp_status await_agent(void) {
    sp_status status = sp_wait_until(cx, is_set, &has_heard);
    has_heard = false;
    return status;
}

static void be_host(const char *path) {
    OK(sp_init_window(NULL, &(sp_window_file){.path = path, .len = BYTES}, &client));
    OK(sp_on(client, ECHOED, SP_PLAIN, hear, NULL));
    OK(sp_on(client, POINTER, SP_PLAIN, hear, NULL));
    OK(sp_on(client, STREAM, SP_STREAM, hear, NULL));
    OK(sp_open(client, 0, &cx));
    OK(sp_send_stream(cx, to_agent, &(sp_message){.number = STREAM, .payload = text, .len = 1}));
    FAILS(SP_NO_HANDLER, await_agent());
    OK(sp_send(cx, to_agent, &(sp_message){.number = NOBODY}));
    FAILS(SP_NO_HANDLER, await_agent());
    OK(sp_send(cx, to_agent, &(sp_message){ECHO, text, MEDIUM, (uint32_t[]){7, 8, 9}, 3}));
    OK(await_agent());
    OK(sp_send_stream(cx, to_agent, &(sp_message){.number = STREAM, .payload = text, .len = TEXT}));
    OK(await_agent());

    sp_exposure exposure;
    OK(sp_expose(client, copy, TEXT, true, &exposure));
    OK(sp_send(cx, to_agent, &(sp_message){.number = POINTER, .payload = &exposure.remote, .len = sizeof(sp_remote)}));
    OK(await_agent());
    OK(sp_withdraw(cx, &exposure));
    CHECK(memcmp(copy, text, TEXT) == 0);
    OK(sp_put_signal(cx, offer, text, TEXT, sp_slice(offer, TEXT, 4), 3));
    OK(sp_send_long(cx, to_agent, &(sp_message){.number = LONG, .payload = "long", .len = 4}, sp_slice(offer, 7, 4)));
    OK(await_agent());
    OK(sp_close(client));
}

void check_agent(const char *path) {
    for (size_t at = 0; at < TEXT; at++) text[at] = (char)(at * 7 % 101);
    int file = open(path, O_CREAT | O_EXCL | O_RDWR, 0600), status;
    CHECK(file >= 0 && ftruncate(file, BYTES) == 0);
    const sp_agent_setup setup = {
        .memory = mmap(NULL, BYTES, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0),
        .len = BYTES,
        .frame = frame,
        .frame_words = SP_AGENT_FRAME_WORDS(MEDIUM),
        .ring_slots = SLOTS,
        .medium = MEDIUM,
    };
    CHECK(setup.memory != MAP_FAILED);
    check_misuse(setup);
    memset(setup.memory, 0, BYTES);
    pid_t child = fork();
    CHECK(child >= 0);
    rank = child == 0 ? SP_AGENT : SP_HOST, ranks = 2;
    if (child == 0) {
        alarm(60); // it polls, and would outlive a host that fails
        be_agent(&setup);
        return;
    }
    be_host(path);
    CHECK(waitpid(child, &status, 0) == child && status == 0);
}
