// Three tasks of different priorities, each with a context of its own.
#include "port.h"

enum { STACK_WORDS = 4096 };
enum { LOW_PRIORITY = 1, SERVICE_PRIORITY, HIGH_PRIORITY };

static unsigned char storage[80 << 10];
static _Alignas(PAGE) unsigned char pages[PAGES * PAGE];
static sp_window *window;
static sp_client *client;
static sp_context *contexts[TASKS];

static volatile uint32_t low_task;
static volatile bool is_released;
// Each belongs to one task, whose handlers write it.
static struct Orders {
    bool stops, churns;
    sp_remote samples;
} orders[TASKS];

static size_t own_context(void) {
    size_t context = 0;
    while (context_tasks[context] != xTaskGetCurrentTaskHandle()) context++;
    return context;
}

static void expect(sp_status got, sp_status wanted, const char *call) {
    if (got == wanted) return;
    char text[160];
    sp_last_error(contexts[own_context()], text, sizeof text);
    board_print(sp_status_text(got), text);
    board_fail("failed", call);
}
#define FAILS(status, ...) expect((__VA_ARGS__), status, #__VA_ARGS__)
#define OK(...) FAILS(SP_OK, __VA_ARGS__)

static void answer(sp_token *token, const sp_arrival *arrival, void *user) {
    (void)user;
    FAILS(SP_BUSY, sp_poll(contexts[HIGH], NULL));
    float x = *(const float *)arrival->message.payload;
    Answer answer = {iterate(x, ASK_STEPS), low_task, interrupt_wakes[HIGH]};
    OK(sp_reply(token, &(sp_message){.number = ANSWER, .payload = &answer, .len = sizeof answer}));
}

// It keeps the processor, and its floating-point registers, for as long as it is allowed to.
static void hold(sp_token *token, const sp_arrival *arrival, void *user) {
    (void)user;
    float x = *(const float *)arrival->message.payload;
    uint32_t rounds = 0;
    is_released = false;
    low_task = IN_HANDLER;
    do x = iterate(x, 1), rounds++;
    while (!is_released);
    low_task = ELSEWHERE;
    Report report = {x, rounds};
    OK(sp_reply(token, &(sp_message){.number = REPORT, .payload = &report, .len = sizeof report}));
}

// Only the fault path, which a panic takes too, can tell the spare window's host.
static void abort_with_spare_window(void) {
    static uint8_t tables[24 << 10];
    sp_window_setup setup = {.memory = (char *)SHARED_MEMORY + SPARE_WINDOW, .len = SPARE_WINDOW};
    sp_window *spare;
    // The second start takes over the storage of the first.
    for (int start = 0; start < 2; start++) OK(sp_window_open(&setup, tables, sizeof tables, &spare));
    sp_abort(client, 1);
}

static void obey(sp_token *token, const sp_arrival *arrival, void *user) {
    (void)token, (void)user;
    struct Orders *own = &orders[own_context()];
    switch (arrival->message.number) {
    case CHURN:
        own->samples = *(const sp_remote *)arrival->message.payload;
        own->churns = true;
        break;
    case RELEASE: is_released = true; break;
    case STOP: own->stops = true; break;
    case ABORT: abort_with_spare_window(); break;
    }
}

static void churn(sp_context *cx, sp_remote remote) {
    float samples[SAMPLES];
    Report report = {0};
    for (is_released = false; !is_released; report.rounds++) {
        low_task = IN_TRANSFER;
        OK(sp_get(cx, remote, samples, sizeof samples));
        low_task = ELSEWHERE;
        for (int at = 0; at < SAMPLES; at++) samples[at] = iterate(samples[at], 1);
        low_task = IN_TRANSFER;
        OK(sp_put(cx, remote, samples, sizeof samples));
        low_task = ELSEWHERE;
    }
    sp_message message = {.number = REPORT, .payload = &report, .len = sizeof report};
    OK(sp_send(cx, (sp_endpoint){SP_HOST, 0}, &message));
}

static bool has_orders(void *user) {
    const struct Orders *own = user;
    return own->stops || own->churns;
}

static void work(void *unused) {
    (void)unused;
    sp_context *cx = contexts[own_context()];
    for (struct Orders *own = &orders[own_context()]; !own->stops; own->churns = false) {
        OK(sp_wait_until(cx, has_orders, own));
        if (own->churns) churn(cx, own->samples);
    }
    OK(sp_finish(cx));
    taskENTER_CRITICAL();
    board_print("finished", pcTaskGetName(NULL));
    taskEXIT_CRITICAL();
    for (;;) vTaskSuspend(NULL);
}

static void spawn(size_t context, TaskFunction_t body, const char *name, UBaseType_t priority) {
    static StaticTask_t blocks[TASKS];
    static StackType_t stacks[TASKS][STACK_WORDS];
    context_tasks[context] =
        xTaskCreateStatic(body, name, STACK_WORDS, NULL, priority, stacks[context], &blocks[context]);
}

static int32_t pin(void *user, sp_region region, bool writable, size_t *key) {
    (void)user, (void)writable;
    *key = (size_t)region.address + KEY_OFFSET;
    return 0;
}

static void unpin(void *user, sp_region region, size_t key) {
    (void)user;
    if (key != region.address + KEY_OFFSET) board_fail("unpin", "another region's key");
}

static int32_t export_key(void *user, size_t rank, sp_region region, size_t key, uint8_t *into, size_t *len) {
    (void)user, (void)rank, (void)region;
    __builtin_memcpy(into, &key, *len = sizeof key);
    return 0;
}

static void on_doorbell(void) {
    if (window) sp_window_doorbell(window);
}

static void meet_host(void) {
    sp_window_setup setup = {
        .config.limits = {.contexts = TASKS, .handlers = MESSAGES, .descriptors = 4, .exposures = 1},
        .config.pinner = {.pin = pin, .unpin = unpin, .export_key = export_key},
        .config.budget = BUDGET,
        .hooks = WINDOW_HOOKS,
        .memory = SHARED_MEMORY,
        .patience_ms = PATIENCE_MS,
    };
    size_t needed, shared;
    // Opening a window rings, and a UART that is written while it is off stays full.
    board_enable_doorbell(on_doorbell);
    OK(sp_window_sizes(&setup, &needed, &shared));
    setup.len = shared + RECORD_BYTES;
    if (needed > sizeof storage) board_fail("storage", "too small");
    FAILS(SP_NULL, sp_window_open(&setup, NULL, needed, &window));
    FAILS(SP_OVER_LIMIT, sp_window_open(&setup, storage, needed - 1, &window));
    OK(sp_window_open(&setup, storage, needed, &window));
    static sp_log log;
    OK(sp_window_attach_log(window, &log, 0, RECORD_BYTES));
    sp_status status;
    while ((status = sp_window_client(window, &client)) == SP_WOULD_BLOCK) vTaskDelay(1);
    OK(status);
}

static void serve(void *unused) {
    meet_host();
    OK(sp_on(client, ASK, SP_PLAIN, answer, NULL));
    OK(sp_on(client, HOLD, SP_PLAIN, hold, NULL));
    const uint16_t commands[] = {CHURN, RELEASE, STOP, ABORT};
    for (int at = 0; at < 4; at++) OK(sp_on(client, commands[at], SP_PLAIN, obey, NULL));
    for (size_t at = 0; at < TASKS; at++) OK(sp_open(client, at, &contexts[at]));
    // Neither may start before its handle has been stored.
    vTaskSuspendAll();
    spawn(HIGH, work, "high", HIGH_PRIORITY);
    spawn(LOW, work, "low", LOW_PRIORITY);
    xTaskResumeAll();

    sp_context *cx = contexts[SERVICE];
    sp_exposure exposure;
    sp_domain floats;
    double sum = 0.2;
    OK(sp_expose(client, pages, sizeof pages, true, &exposure));
    OK(sp_domain_create(cx, NULL, SP_F32, SP_ADD, 0, &floats));
    OK(sp_broadcast(cx, NULL, SP_AGENT, &exposure.remote, sizeof exposure.remote));
    OK(sp_all_reduce(cx, NULL, &(sp_operator){.number = SP_F64, .op = SP_ADD}, &sum, 1));
    if (sum != 0.1 + 0.2) board_fail("the reduction", "another sum");
    work(unused);
}

int main(void) {
    spawn(SERVICE, serve, "service", SERVICE_PRIORITY);
    vTaskStartScheduler();
    board_fail("the scheduler", "it has returned");
}
