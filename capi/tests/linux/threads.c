// Threads that race for one context get in one at a time, and it follows whichever keeps calling.
#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>

#include "checks.h"

enum { TURNS = 10, CALLS = 3000 };

static sp_remote word;
static atomic_uint inside, turns;
static unsigned long entries;

static bool enter(void *own_entries) {
    if (inside++ != 0) CHECK(!"two threads are inside one context");
    entries++, ++*(unsigned long *)own_entries;
    // Now and then the other thread gets to call meanwhile, even on one core.
    if (entries % 1000 == 0) sched_yield();
    inside--;
    return true;
}

static void call(unsigned long *own_entries) {
    sp_status waited = sp_wait_until(cx, enter, own_entries), put = sp_put(cx, word, own_entries, 8);
    if (waited != SP_OK) FAILS(SP_BUSY, waited);
    if (put != SP_OK) FAILS(SP_BUSY, put);
}

// Calls once whenever the other thread has had long enough to earn the lease.
static void *intrude(void *own_entries) {
    for (unsigned seen = 0; seen < TURNS; sched_yield()) {
        if (turns != seen) seen = turns, call(own_entries);
    }
    return NULL;
}

static void *take_over(void *own_entries) {
    for (int at = 0; at < CALLS; at++) OK(sp_wait_until(cx, enter, own_entries));
    CHECK(sp_view_of_(cx) != NULL);
    return NULL;
}

void check_threads(void) {
    unsigned long ours = 0, theirs = 0;
    pthread_t thread;
    OK(sp_alloc_local(cx, 8, &word));
    CHECK(pthread_create(&thread, NULL, intrude, &theirs) == 0);
    for (; turns < TURNS; turns++) {
        for (int at = 0; at < CALLS; at++) call(&ours);
    }
    CHECK(pthread_join(thread, NULL) == 0);
    CHECK(pthread_create(&thread, NULL, take_over, &theirs) == 0 && pthread_join(thread, NULL) == 0);
    CHECK(sp_view_of_(cx) == NULL);
    take_over(&ours);
    CHECK(entries == ours + theirs);
    OK(sp_free_local(cx, word));
}
