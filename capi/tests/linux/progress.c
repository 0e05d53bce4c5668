// Timeouts, background progress, and a second context on a thread of its own. It ends both contexts.
#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>

#include "checks.h"

static atomic_uint arrivals[2];

static void count_arrival(sp_token *token, const sp_arrival *arrival, void *user) {
    (void)token, (void)user;
    // On the progress thread too, a call is refused instead of waiting for the lock.
    FAILS(SP_BUSY, sp_flush(arrival->source.context == 0 ? cx : spare));
    arrivals[arrival->source.context]++;
}

static void compute(void *user) {
    *(bool *)user = true;
    FAILS(SP_BUSY, sp_finish(cx));
    FAILS(SP_BUSY, sp_with_progress(cx, SP_ON_ARRIVAL, compute, user));
    OK(sp_barrier(cx, NULL));
    // Each rank in turn waits for a message without making any call.
    if (rank != 0) while (arrivals[0] == 0) sched_yield();
    OK(sp_send(cx, (sp_endpoint){right, 0}, &(sp_message){.number = BACKGROUND}));
    while (arrivals[0] == 0) sched_yield();
}

static void *use_spare(void *unused) {
    OK(sp_send(spare, (sp_endpoint){right, 1}, &(sp_message){.number = BACKGROUND}));
    OK(sp_finish(spare));
    return unused;
}

void check_progress(void) {
    size_t done = 1;
    OK(sp_poll(spare, &done));
    CHECK(done == 0);
    FAILS(SP_NULL, sp_wait_until(cx, NULL, NULL));
    FAILS(SP_INVALID, sp_set_waiting(cx, 3));
    OK(sp_set_timeout(cx, 2000000));
    const sp_waiting ways[] = {SP_SPIN, SP_YIELD, SP_SLEEP};
    for (size_t at = 0; at < 3; at++) {
        OK(sp_set_waiting(cx, ways[at]));
        FAILS(SP_TIMED_OUT, sp_wait_until(cx, is_set, &(bool){false}));
    }
    OK(sp_set_timeout(cx, SP_FOREVER));

    bool has_run = false;
    OK(sp_on(client, BACKGROUND, SP_PLAIN, count_arrival, NULL));
    FAILS(SP_NULL, sp_with_progress(cx, SP_ON_ARRIVAL, NULL, NULL));
    FAILS(SP_INVALID, sp_with_progress(cx, 0, compute, &has_run));
    OK(sp_with_progress(cx, SP_ON_ARRIVAL, compute, &has_run));
    CHECK(has_run);

    pthread_t thread;
    CHECK(pthread_create(&thread, NULL, use_spare, NULL) == 0);
    OK(sp_finish(cx));
    CHECK(pthread_join(thread, NULL) == 0);
    CHECK(arrivals[0] == 1 && arrivals[1] == 1);
}
