// Two agents in a process of their own, and one host thread that sleeps on both and hears them crash.
#define _POSIX_C_SOURCE 200809L
#include <fcntl.h>
#include <stdio.h>
#include <sys/epoll.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include "checks.h"

enum { ECHO, CRASH };
enum { RING = 256, RECORD = 128, BYTES = SP_WINDOW_BYTES(1, 8, 0, 256) + RING + RECORD };

static sp_log logs[2];
static bool has_crashed[2];
static const sp_endpoint to_agent = {SP_AGENT, 0};

static void crash(size_t which) {
    const sp_register registers[] = {{"pc", 0xabc}, {"lr", which}};
    OK(sp_log_crash(&logs[which], which ? "second\033[0m" : "first", registers, 2));
    has_crashed[which] = true;
}

static void obey(sp_token *token, const sp_arrival *arrival, void *user) {
    (void)user;
    if (arrival->message.number == CRASH) crash(1);
    else OK(sp_reply(token, &arrival->message));
}

// The first is an `sp_agent`, and the second has a whole client.
static void be_agents(char *memory) {
    static sp_agent agent;
    static uint64_t frame[SP_AGENT_FRAME_WORDS(256)];
    static char storage[SP_MESSAGES_BYTES(1, 8, 0, 256, 8)];
    sp_window *window;
    OK(sp_agent_open(&agent, &(sp_agent_setup){memory, BYTES, frame, sizeof frame / 8, .medium = 256}));
    FAILS(SP_NULL, sp_log_write(NULL, "", 0));
    FAILS(SP_NULL, sp_agent_attach_log(&agent, NULL, RING, RECORD));
    FAILS(SP_OVER_LIMIT, sp_agent_attach_log(&agent, &logs[0], 2 * RING, RECORD));
    FAILS(SP_INVALID, sp_agent_attach_log(&agent, &logs[0], 100, RECORD));
    FAILS(SP_INVALID, sp_log_write(&logs[0], "", 0));
    OK(sp_agent_attach_log(&agent, &logs[0], RING, RECORD));
    OK(sp_window_open_with(&(sp_window_setup){.memory = memory + BYTES, .len = BYTES}, NULL, 0, storage, sizeof storage, &window));
    OK(sp_window_attach_log(window, &logs[1], RING, RECORD));
    for (size_t at = 0; at < 12; at++) OK(sp_log_write(&logs[at % 2], &"abcdefghijkl"[at], 1));

    while (!has_crashed[0] || !has_crashed[1]) {
        sp_event event;
        if (!has_crashed[0] && sp_agent_try_receive(&agent, &event) == SP_OK && event.kind == SP_EVENT_MESSAGE) {
            if (event.message.number == CRASH) crash(0);
            else OK(sp_agent_reply(&agent, &event.message));
        }
        if (cx) {
            sp_poll(cx, NULL);
        } else if (sp_window_client(window, &client) == SP_OK) {
            OK(sp_on(client, ECHO, SP_PLAIN, obey, NULL));
            OK(sp_on(client, CRASH, SP_PLAIN, obey, NULL));
            OK(sp_open(client, 0, &cx));
        }
        nanosleep(&(struct timespec){.tv_nsec = 100000}, NULL);
    }
}

static void hear(sp_token *token, const sp_arrival *arrival, void *news) {
    (void)token, (void)arrival;
    ++*(int *)news;
}

static void append(void *text, const sp_log_entry *entry) {
    CHECK(strlen(entry->bytes) == entry->len);
    if (entry->kind == SP_LOG_LOST) sprintf(strchr(text, 0), "%d lost:", (int)entry->lost_slots);
    else strcat(text, entry->bytes);
}

// Sends each agent a message, and sleeps until each has answered or is lost.
static void ask_both(int epoll, sp_context *contexts[2], uint16_t number, int *news) {
    for (size_t at = 0; at < 2; at++) OK(sp_send(contexts[at], to_agent, &(sp_message){.number = number}));
    for (*news = 0; *news < 2;) {
        bool is_idle = true, should_wait;
        for (size_t at = 0; at < 2; at++) {
            sp_status status = sp_poll(contexts[at], NULL);
            CHECK(status == SP_OK || (number == CRASH && status == SP_PEER_LOST));
            *news += status != SP_OK;
            OK(sp_arm(contexts[at], &should_wait));
            is_idle &= should_wait;
        }
        if (is_idle && *news < 2) CHECK(epoll_wait(epoll, &(struct epoll_event){0}, 1, 30000) == 1);
    }
}

static void be_host(const char *path) {
    sp_client *clients[2];
    sp_context *contexts[2];
    char text[2000];
    int epoll = epoll_create1(0), descriptor, news;
    for (size_t at = 0; at < 2; at++) {
        const sp_window_file file = {.path = path, .offset = at * BYTES, .len = BYTES};
        OK(sp_init_window(NULL, &file, &clients[at]));
        FAILS(SP_BUSY, sp_init_window(NULL, &file, &client));
        sprintf(text, "process %d is its host", (int)getpid());
        CHECK(last_error_has(NULL, text));
        OK(sp_on(clients[at], ECHO, SP_PLAIN, hear, &news));
        OK(sp_open(clients[at], 0, &contexts[at]));
        OK(sp_readiness(contexts[at], &descriptor));
        CHECK(epoll_ctl(epoll, EPOLL_CTL_ADD, descriptor, &(struct epoll_event){.events = EPOLLIN}) == 0);
    }
    ask_both(epoll, contexts, ECHO, &news);
    for (size_t at = 0; at < 2; at++) {
        CHECK(sp_last_crash(clients[at], text, sizeof text) == 0);
        OK(sp_read_log(clients[at], append, text));
        CHECK(strcmp(text, at ? "2 lost:fhjl" : "2 lost:egik") == 0);
    }
    ask_both(epoll, contexts, CRASH, &news);
    CHECK(last_error_has(contexts[0], "crashed: first pc=0x0"));
    CHECK(last_error_has(contexts[1], "crashed: second\\x1b[0m pc=0x0"));
    CHECK(sp_last_crash(clients[0], text, sizeof text) != 0 && strstr(text, "0abc lr=0x0"));
    CHECK(sp_inspect_window(clients[0], text, sizeof text) < sizeof text && strstr(text, "which is lost"));
    for (size_t at = 0; at < 2; at++) OK(sp_close(clients[at]));
}

void check_observing(const char *path) {
    int file = open(path, O_CREAT | O_EXCL | O_RDWR, 0600), status;
    CHECK(file >= 0 && ftruncate(file, 2 * BYTES) == 0);
    char *memory = mmap(NULL, 2 * BYTES, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    pid_t child = fork();
    CHECK(memory != MAP_FAILED && child >= 0);
    rank = child == 0 ? SP_AGENT : SP_HOST, ranks = 2;
    if (child == 0) {
        alarm(60); // it polls, and would outlive a host that fails
        be_agents(memory);
        return;
    }
    be_host(path);
    CHECK(waitpid(child, &status, 0) == child && status == 0);
}
