// Firmware's two kinds of agent on the hooks of a channel, which is a socket to a host in another process.
#define _POSIX_C_SOURCE 200809L
#include <poll.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <sys/wait.h>
#include <unistd.h>

#include "checks.h"

enum { ECHO, ECHOED };
enum { MEDIUM = 256, BYTES = SP_WINDOW_BYTES(1, 8, 0, MEDIUM), PACKET = 64, ECHOES = 300 };

static _Alignas(64) char memory[BYTES];
static sp_packet_link packet_link;
static sp_window *window;
static int channel;
static unsigned sends;

// Every third try finds the channel full.
static bool send_packet(void *user, const void *packet, size_t len) {
    (void)user;
    CHECK(len <= PACKET);
    return ++sends % 3 != 0 && send(channel, packet, len, MSG_DONTWAIT | MSG_NOSIGNAL) >= 0;
}

static void receive_packets(void *user) {
    (void)user;
    char packet[496];
    for (ssize_t len = 1; len > 0 && (len = recv(channel, packet, sizeof packet, MSG_DONTWAIT)) >= 0;) {
        OK(sp_packet_link_deliver(&packet_link, packet, (size_t)len));
        if (window) OK(sp_window_doorbell(window));
    }
}

static void await_packet(void *user, uint64_t nanoseconds) {
    (void)user;
    int milliseconds = nanoseconds == SP_FOREVER ? -1 : (int)(nanoseconds / 1000000 + 1);
    poll(&(struct pollfd){channel, POLLIN, 0}, 1, milliseconds);
}

static void await_packet_on(void *user, size_t context, uint64_t nanoseconds) {
    (void)context;
    await_packet(user, nanoseconds);
}

static const sp_packet_hooks hooks = {.send = send_packet, .receive = receive_packets, .packet_bytes = PACKET};

static void be_agent(void) {
    static sp_agent agent;
    uint64_t frame[SP_AGENT_FRAME_WORDS(MEDIUM)];
    sp_agent_setup setup = {.memory = memory, .len = BYTES, .frame = frame,
                            .frame_words = SP_AGENT_FRAME_WORDS(MEDIUM), .hooks.sleep = await_packet};
    sp_agent_setup askew = setup;
    askew.memory = memory + 8;
    FAILS(SP_INVALID, sp_packet_link_deliver(&packet_link, "early", 5));
    FAILS(SP_INVALID, sp_agent_use_packets(&askew, &packet_link, &hooks));
    FAILS(SP_INVALID, sp_agent_use_packets(&setup, &packet_link, &(sp_packet_hooks){.send = send_packet, .packet_bytes = 63}));
    FAILS(SP_NULL, sp_agent_use_packets(&setup, &packet_link, &(sp_packet_hooks){0}));
    OK(sp_agent_use_packets(&setup, &packet_link, &hooks));
    FAILS(SP_INVALID, sp_agent_use_packets(&setup, &packet_link, &hooks));
    OK(sp_agent_open(&agent, &setup));
    for (sp_event event = {0};;) {
        OK(sp_agent_receive(&agent, &event));
        if (event.kind == SP_EVENT_DISCONNECTED) return;
        event.message.number = ECHOED;
        if (event.kind == SP_EVENT_MESSAGE) OK(sp_agent_reply(&agent, &event.message));
    }
}

static void echo(sp_token *token, const sp_arrival *arrival, void *user) {
    (void)user;
    OK(sp_reply(token, &(sp_message){.number = ECHOED, .payload = arrival->message.payload, .len = arrival->message.len}));
}

static void be_window(void) {
    sp_window_setup setup = {.memory = memory, .len = BYTES, .maps_segments = true, .hooks.sleep = await_packet_on};
    FAILS(SP_INVALID, sp_window_use_packets(&setup, &packet_link, &hooks));
    setup.maps_segments = false;
    OK(sp_window_use_packets(&setup, &packet_link, &hooks));
    size_t storage, used;
    OK(sp_window_sizes(&setup, &storage, &used));
    OK(sp_window_open(&setup, malloc(storage), storage, &window));
    while (sp_window_client(window, &client) == SP_WOULD_BLOCK) {
        uint64_t most = sp_packet_link_retry_after(&packet_link);
        await_packet(NULL, most < 1000000 ? most : 1000000);
    }
    OK(sp_on(client, ECHO, SP_PLAIN, echo, NULL));
    OK(sp_open(client, 0, &cx));
    OK(sp_finish(cx));
    OK(sp_close(client));
}

static char text[MEDIUM];
static size_t echoes;
static bool is_done;

static void hear(sp_token *token, const sp_arrival *arrival, void *user) {
    (void)token, (void)user;
    CHECK(arrival->message.len == echoes % MEDIUM && memcmp(arrival->message.payload, text, arrival->message.len) == 0);
    is_done = ++echoes == ECHOES;
}

static void be_host(const char *path) {
    OK(sp_init_channel(NULL, &(sp_channel){.socket_path = path}, &client));
    OK(sp_on(client, ECHOED, SP_PLAIN, hear, NULL));
    OK(sp_open(client, 0, &cx));
    echoes = 0, is_done = false;
    for (size_t at = 0; at < ECHOES; at++) {
        OK(sp_send(cx, (sp_endpoint){SP_AGENT, 0}, &(sp_message){.number = ECHO, .payload = text, .len = at % MEDIUM}));
    }
    OK(sp_wait_until(cx, is_set, &is_done));
    OK(sp_finish(cx));
    OK(sp_close(client));
}

void check_packets(const char *path) {
    for (size_t at = 0; at < MEDIUM; at++) text[at] = (char)(at * 7 % 101);
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    strncpy(address.sun_path, path, sizeof address.sun_path - 1);
    int listener = socket(AF_UNIX, SOCK_SEQPACKET, 0), status;
    CHECK(bind(listener, (struct sockaddr *)&address, sizeof address) == 0 && listen(listener, 1) == 0);
    void (*const kinds[])(void) = {be_agent, be_window};
    ranks = 2;
    for (size_t kind = 0; kind < 2; kind++) {
        pid_t child = fork();
        CHECK(child >= 0);
        if (child == 0) {
            alarm(60); // it would outlive a host that fails to connect
            rank = SP_AGENT, client = NULL, cx = NULL;
            CHECK((channel = accept(listener, NULL, NULL)) >= 0);
            kinds[kind]();
            exit(0);
        }
        be_host(path);
        CHECK(waitpid(child, &status, 0) == child && status == 0);
    }
}
