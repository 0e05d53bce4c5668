// What the host and the agent's tasks agree on.
#ifndef PROTOCOL_H
#define PROTOCOL_H

#include <standpipe.h>

// Each task's context. The service task has the middle priority, and serves one-sided requests.
enum { SERVICE, HIGH, LOW, TASKS };

enum {
    // To the high task, with a float. It replies with an `Answer`.
    ASK,
    ANSWER,
    // To the low task, whose handler iterates from a float until `RELEASE`, and replies a `Report`.
    HOLD,
    // To the low task, with an `sp_remote` of `SAMPLES` floats. It gets, steps and puts them until
    // `RELEASE`, and then sends a `Report`.
    CHURN,
    REPORT,
    // To the high task.
    RELEASE,
    STOP,
    ABORT,
    MESSAGES
};

enum { SAMPLES = 200, ASK_STEPS = 5, PAGE = 256, PAGES = 8, PATIENCE_MS = 100, RECORD_BYTES = 192 };

// Where the agent opens a second window, which has no client, before it aborts.
enum { SPARE_WINDOW = 1 << 19 };

// Where the low task is.
enum { ELSEWHERE, IN_HANDLER, IN_TRANSFER };

typedef struct {
    float value;
    uint32_t low_task;
    // How often the doorbell's interrupt has notified the high task.
    uint32_t interrupt_wakes;
} Answer;

typedef struct {
    float value;
    uint32_t rounds;
} Report;

// The agent's pin hook names a page by its address with this added.
enum { KEY_OFFSET = 7 };

static const sp_budget BUDGET = {
    .victim = {2 * PAGE, 2},
    .peers = {2 * TASKS * PAGE, 2 * TASKS},
    .page = PAGE,
    .region_bytes = PAGE,
    .key_bytes = sizeof(uint32_t),
};

// The logistic map is chaotic, so a bit that a task switch loses shows in the result.
static inline float iterate(float x, uint32_t rounds) {
    while (rounds--) x = 3.9f * x * (1.0f - x);
    return x;
}

#endif
