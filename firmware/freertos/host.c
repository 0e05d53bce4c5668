// The Linux side of the FreeRTOS image. Its arguments are MEMORY DOORBELL serve|abort.
#define _POSIX_C_SOURCE 200809L
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "protocol.h"

enum { ANSWERS_WANTED = 200, MOST_QUESTIONS = 100000 };

static sp_client *client;
static sp_context *cx;

static void check(bool holds, int line) {
    if (holds) return;
    char own[200], others[200];
    sp_last_error(cx, own, sizeof own);
    sp_last_error(NULL, others, sizeof others);
    fprintf(stderr, "host.c:%d failed (last errors: \"%s\", \"%s\")\n", line, own, others);
    exit(1);
}
#define CHECK(...) check((__VA_ARGS__), __LINE__)
#define OK(...) CHECK((__VA_ARGS__) == SP_OK)

typedef struct {
    bool is_full;
    union {
        Answer answer;
        Report report;
    };
} Inbox;
static Inbox answers, reports;

static void receive(sp_token *token, const sp_arrival *arrival, void *user) {
    (void)token;
    Inbox *inbox = user;
    CHECK(arrival->source.context == (inbox == &answers ? HIGH : LOW) && !inbox->is_full);
    CHECK(arrival->message.len == (inbox == &answers ? sizeof(Answer) : sizeof(Report)));
    memcpy(&inbox->answer, arrival->message.payload, arrival->message.len);
    inbox->is_full = true;
}

static bool take(void *user) {
    Inbox *inbox = user;
    bool was_full = inbox->is_full;
    inbox->is_full = false;
    return was_full;
}

static void tell(size_t task, uint16_t number, const void *payload, size_t len) {
    OK(sp_send(cx, (sp_endpoint){SP_AGENT, task}, &(sp_message){number, payload, len, NULL, 0}));
}

static Answer ask(void) {
    static unsigned questions;
    CHECK(++questions < MOST_QUESTIONS);
    // Questions with no pause between them keep the high task awake, and the low one from running.
    nanosleep(&(struct timespec){.tv_nsec = 1000000}, NULL);
    float x = (float)(questions % 997 + 1) / 1000;
    tell(HIGH, ASK, &x, sizeof x);
    OK(sp_wait_until(cx, take, &answers));
    CHECK(answers.answer.value == iterate(x, ASK_STEPS));
    return answers.answer;
}

static Report release(void) {
    tell(HIGH, RELEASE, NULL, 0);
    OK(sp_wait_until(cx, take, &reports));
    CHECK(reports.report.rounds > 0);
    return reports.report;
}

// The low task never leaves its handler, so every answer comes from a task that has pre-empted it.
static void hold_low_task(const sp_domain *floats, sp_remote word) {
    float seed = 0.3f, sum = 0, old;
    tell(LOW, HOLD, &seed, sizeof seed);
    while (ask().low_task != IN_HANDLER) {}
    uint32_t wakes = ask().interrupt_wakes;
    for (int turn = 0; turn < ANSWERS_WANTED; turn++) {
        CHECK(ask().low_task == IN_HANDLER);
        OK(sp_fetch(cx, floats, word, SP_ADD, &seed, &old));
        CHECK(old == sum);
        sum += seed;
    }
    wakes = ask().interrupt_wakes - wakes;
    CHECK(wakes > 0);
    Report report = release();
    CHECK(report.value == iterate(seed, report.rounds));
    printf("  %d answers and atomics, and %u wakes by interrupt, inside one handler of the low task\n",
           ANSWERS_WANTED, wakes);
}

static void keep_low_task_transferring(void) {
    static float samples[SAMPLES];
    for (int at = 0; at < SAMPLES; at++) samples[at] = (float)(at + 1) / (SAMPLES + 1);
    sp_exposure exposure;
    OK(sp_expose(client, samples, sizeof samples, true, &exposure));
    tell(LOW, CHURN, &exposure.remote, sizeof exposure.remote);
    for (int inside = 0; inside < ANSWERS_WANTED;) inside += ask().low_task == IN_TRANSFER;
    uint32_t rounds = release().rounds;
    OK(sp_withdraw(cx, &exposure));
    for (int at = 0; at < SAMPLES; at++) {
        CHECK(samples[at] == iterate((float)(at + 1) / (SAMPLES + 1), rounds));
    }
    printf("  %d answers inside the low task's %u gets and puts\n", ANSWERS_WANTED, 2 * rounds);
}

static int32_t refuse_pin(void *user, sp_region region, bool writable, size_t *key) {
    (void)user, (void)region, (void)writable, (void)key;
    return SP_PINNER_FULL;
}

static void unexpected_unpin(void *user, sp_region region, size_t key) {
    (void)user, (void)region, (void)key;
    CHECK(false);
}

static int32_t bind(void *user, size_t context, size_t rank, sp_region region, const uint8_t *exported,
                    size_t len, size_t *key) {
    (void)user, (void)context, (void)rank, (void)region;
    uint32_t theirs;
    CHECK(len == sizeof theirs);
    memcpy(&theirs, exported, len);
    *key = theirs;
    return 0;
}

// There are more pages than this context's share, so the later pins evict.
static void pin_agent_pages(sp_remote pages) {
    for (size_t page = 0; page < PAGES; page++) {
        sp_pin pin;
        OK(sp_pin_remote(cx, sp_slice(pages, page * PAGE, PAGE), SP_FILL, &pin));
        CHECK(pin.key == pin.region.address + KEY_OFFSET);
        OK(sp_release(client, &pin));
    }
}

static void serve(const sp_domain *floats, sp_remote pages) {
    hold_low_task(floats, pages);
    keep_low_task_transferring();
    pin_agent_pages(pages);
    for (size_t task = 0; task < TASKS; task++) tell(task, STOP, NULL, 0);
    OK(sp_finish(cx));
}

// Word 6 of the agent's header is 2 once it is lost.
static bool is_spare_window_lost(const char *memory) {
    uint32_t life;
    FILE *file = fopen(memory, "rb");
    CHECK(file && !fseek(file, SPARE_WINDOW + 128 + 6 * 4, SEEK_SET) && fread(&life, 4, 1, file) == 1);
    fclose(file);
    return life == 2;
}

// The pause outlasts the agent's patience, so its idle tasks log.
static void have_agent_abort(const char *memory) {
    nanosleep(&(struct timespec){.tv_sec = 1}, NULL);
    tell(HIGH, ABORT, NULL, 0);
    CHECK(sp_wait_until(cx, take, &answers) == SP_PEER_LOST);
    CHECK(sp_link_status(client) == SP_PEER_LOST);
    char crash[100];
    for (int looks = 0; !is_spare_window_lost(memory) || !sp_last_crash(client, crash, sizeof crash); looks++) {
        CHECK(looks < 2000);
        nanosleep(&(struct timespec){.tv_nsec = 10000000}, NULL);
    }
    CHECK(strcmp(crash, "the job was aborted") == 0);
}

int main(int count, char **arguments) {
    CHECK(count == 4);
    sp_config config = {
        .pinner = {.pin = refuse_pin, .unpin = unexpected_unpin, .bind = bind},
        .budget = BUDGET,
    };
    sp_window_file window = {.path = arguments[1], .len = 1 << 20, .socket_path = arguments[2]};
    OK(sp_init_window(&config, &window, &client));
    OK(sp_on(client, ANSWER, SP_PLAIN, receive, &answers));
    OK(sp_on(client, REPORT, SP_PLAIN, receive, &reports));
    OK(sp_open(client, 0, &cx));
    OK(sp_set_timeout(cx, 20000000000));

    // The service task makes the same three collective calls.
    sp_domain floats;
    sp_remote pages;
    double sum = 0.1;
    OK(sp_domain_create(cx, NULL, SP_F32, SP_ADD, 0, &floats));
    OK(sp_broadcast(cx, NULL, SP_AGENT, &pages, sizeof pages));
    OK(sp_all_reduce(cx, NULL, &(sp_operator){.number = SP_F64, .op = SP_ADD}, &sum, 1));
    CHECK(sum == 0.1 + 0.2);

    if (strcmp(arguments[3], "abort") == 0) have_agent_abort(arguments[1]);
    else serve(&floats, pages);
    OK(sp_close(client));
    return 0;
}
