// Holds the header's inline calls to the library's: the same status, bytes and counts. It is C99.
#define _POSIX_C_SOURCE 200809L
#include <time.h>
#include <unistd.h>

#include "checks.h"

#ifndef SP_VIEW_
#error "the header has no inline calls for this compiler or processor"
#endif

#define LENGTH(array) (sizeof(array) / sizeof *(array))
enum { BYTES = 32 };

// A block on the right neighbour, which only this rank uses.
static sp_remote theirs;

// All that a call leaves behind.
typedef struct {
    uint64_t status, puts, gets, atomics, is_fence_due;
    unsigned char own[16], remote[BYTES];
} Effect;

static struct sp_view_ *view(void) { return ((struct sp_context_start_ *)(void *)cx)->view; }

static bool is_inline(sp_remote at) {
    return sp_try_put_(cx, at, &(uint64_t){0}, 8, true);
}

static void count(Effect *effect) {
    effect->puts = view()->fenced_puts + view()->unfenced_puts / 2 - effect->puts;
    effect->gets = view()->gets - effect->gets;
    effect->atomics = *view()->atomics - effect->atomics;
}

static void prepare(Effect *effect) {
    memset(effect, 0, sizeof *effect);
    for (size_t at = 0; at < BYTES; at++) effect->remote[at] = 0x81 + at;
    memcpy(effect->own, effect->remote, sizeof effect->own);
    effect->own[8] = 7;
    OK((sp_put)(cx, theirs, effect->remote, BYTES));
    count(effect);
}

static void conclude(Effect *effect, sp_status status, bool counts) {
    effect->status = status;
    count(effect);
    effect->is_fence_due = view()->unfenced_puts != 0;
    // A poll moves the counts elsewhere, and a transfer by messages polls.
    if (!counts) effect->puts = effect->gets = effect->is_fence_due = 0;
    OK(sp_flush(cx));
    OK((sp_get)(cx, theirs, effect->remote, BYTES));
}

// Makes a call both ways. Its arguments can use `own`. The library counts a put that is not flushed
// in a place of its own.
#define COMPARE(call, ...)                                                     \
    do {                                                                       \
        Effect ours, library;                                                  \
        bool counts = is_inline(theirs) && strcmp(#call, "sp_put_unflushed"); \
        unsigned char *own = ours.own;                                         \
        prepare(&ours);                                                        \
        conclude(&ours, call(__VA_ARGS__), counts);                            \
        own = library.own;                                                     \
        prepare(&library);                                                     \
        conclude(&library, (call)(__VA_ARGS__), counts);                       \
        CHECK(own && memcmp(&ours, &library, sizeof ours) == 0);               \
    } while (0)

static void check_arithmetic(sp_symmetric block) {
    const size_t edges[] = {0, 1, 8, BYTES - 1, BYTES, BYTES + 1, UINT32_MAX, (size_t)1 << 32,
                            SIZE_MAX / 4, SIZE_MAX / 2 + 1, SIZE_MAX - 1, SIZE_MAX};
    for (size_t at = 0; at < LENGTH(edges) * LENGTH(edges); at++) {
        size_t first = edges[at / LENGTH(edges)], second = edges[at % LENGTH(edges)];
        sp_remote ours = sp_on_rank(block, first), library = (sp_on_rank)(block, first);
        CHECK(memcmp(&ours, &library, sizeof ours) == 0);
        ours.bits[2] = library.bits[2] = at % 5 ? BYTES : UINT64_MAX;
        for (int depth = 0; depth < 2; depth++) {
            ours = sp_slice(ours, first, second), library = (sp_slice)(library, first, second);
            CHECK(memcmp(&ours, &library, sizeof ours) == 0);
        }
        CHECK(sp_remote_rank(ours) == (sp_remote_rank)(ours) && sp_remote_len(ours) == (sp_remote_len)(ours));
    }
}

static void check_transfers_at(sp_remote run) {
    for (size_t len = 0; len <= 9; len++) {
        COMPARE(sp_put, cx, run, own + 1, len);
        COMPARE(sp_put_unflushed, cx, run, own + 1, len);
        COMPARE(sp_get, cx, run, own + 1, len);
    }
    COMPARE(sp_put, cx, run, NULL, 8);
    COMPARE(sp_get, cx, run, NULL, 8);
    COMPARE(sp_get, NULL, run, own, 8);
}

static void check_atomics_at(sp_remote run, const sp_domain *domain) {
    const sp_op ops[] = {SP_GET, SP_SET, SP_COMPARE_SWAP, SP_ADD, SP_MUL, SP_MIN, SP_MAX,
                         SP_AND, SP_OR,  SP_XOR,          0,      0x8000, SP_ADD | SP_GET};
    for (size_t at = 0; at < LENGTH(ops); at++) {
        COMPARE(sp_fetch, cx, domain, run, ops[at], own, own + 7);
        COMPARE(sp_update, cx, domain, run, ops[at], own);
    }
    COMPARE(sp_fetch, cx, domain, run, SP_GET, NULL, own);
    COMPARE(sp_fetch, cx, domain, run, SP_SET, NULL, own);
    COMPARE(sp_fetch, cx, domain, run, SP_SET, own, NULL);
}

static void check_same_effects(sp_remote freed) {
    sp_remote no_rank = theirs, past_the_end = theirs;
    no_rank.bits[0] += ranks, past_the_end.bits[1] += (uint64_t)1 << 47;
    const sp_remote runs[] = {
        theirs, sp_slice(theirs, 1, 9), sp_slice(theirs, 4, 8), sp_slice(theirs, BYTES - 4, 4),
        sp_slice(theirs, BYTES - 4, 8), freed, no_rank, past_the_end, {{0}},
    };
    sp_domain domains[7] = {{{0}}};
    for (sp_type type = SP_U32; type <= SP_F64; type++) {
        sp_op ops = type >= SP_F32 ? SP_AND - 1 : type == SP_I32 ? SP_ADD : 2 * SP_XOR - 1;
        OK(sp_domain_create(cx, NULL, type, ops, type % 2 * SP_RELEASE, &domains[type]));
    }
    for (size_t at = 0; at < LENGTH(runs); at++) {
        check_transfers_at(runs[at]);
        check_atomics_at(runs[at], &domains[SP_U32]);
        check_atomics_at(runs[at], &domains[SP_U64]);
    }
    for (size_t at = 0; at < LENGTH(domains); at++) check_atomics_at(theirs, &domains[at]);
    check_atomics_at(theirs, NULL);
    CHECK(sp_try_atomic_(cx, &domains[SP_U32], theirs, SP_OR, &(uint32_t){1}, NULL) == is_inline(theirs));
}

// While a put is in flight, the next has to find out whether a fence holds it back.
static void check_put_in_flight(void) {
    static uint64_t word;
    sp_exposure exposure;
    sp_handle handle;
    OK(sp_expose(client, &word, sizeof word, true, &exposure));
    sp_remote exposed = exchange(exposure.remote);
    bool was_inline = is_inline(theirs);
    OK(sp_start_put(cx, exposed, &ranks, sizeof ranks, &handle));
    CHECK(ranks == 1 || !is_inline(theirs));
    OK(sp_wait(cx, &handle));
    CHECK(is_inline(theirs) == was_inline);
    OK(sp_barrier(cx, NULL));
    OK(sp_withdraw(cx, &exposure));
}

typedef struct {
    size_t count, len, arg_count;
    unsigned char payload[64];
} Echoes;

static void echo(sp_token *token, const sp_arrival *arrival, void *unused) {
    sp_message answer = arrival->message;
    answer.number = BOUNCED, (void)unused;
    OK(sp_reply(token, &answer));
}

static void note_echo(sp_token *token, const sp_arrival *arrival, void *user) {
    Echoes *echoes = user;
    echoes->count++, echoes->len = arrival->message.len, echoes->arg_count = arrival->message.arg_count, (void)token;
    memcpy(echoes->payload, arrival->message.payload, echoes->len);
}

static bool has_echo(void *echoes) { return ((Echoes *)echoes)->count != 0; }

// Each length takes one of the ways to send. Now and then the receiver has had time to fall asleep.
static void check_sends(void) {
    static Echoes echoes;
    const char text[] = "Each length of this text goes to the neighbour, and comes back.";
    sp_endpoint to = {right, 0};
    OK(sp_on(client, BOUNCE, SP_PLAIN, echo, NULL));
    OK(sp_on(client, BOUNCED, SP_PLAIN, note_echo, &echoes));
    OK(sp_barrier(cx, NULL));
    for (size_t at = 0; rank == 0 && at < 4 * sizeof text; at++) {
        sp_message message = {BOUNCE, text + at % 2, at / 4, &(uint32_t){1}, at % 4 == 3};
        if (at == 4 * 8 || at == 4 * 24) nanosleep(&(struct timespec){.tv_nsec = 30000000}, NULL);
        OK(at % 4 == 1 ? (sp_send)(cx, to, &message) : at % 4 == 2 ? sp_try_send(cx, to, &message) : sp_send(cx, to, &message));
        OK(sp_wait_until(cx, has_echo, &echoes));
        CHECK(echoes.count-- == 1 && echoes.len == message.len && echoes.arg_count == message.arg_count);
        CHECK(memcmp(echoes.payload, message.payload, message.len) == 0);
    }
    for (size_t len = 1; len <= 8; len += 7) {
        FAILS(SP_NULL, sp_send(cx, to, &(sp_message){.len = len}));
        FAILS(SP_NULL, sp_send(NULL, to, &(sp_message){.payload = text, .len = len}));
        FAILS(SP_INVALID, sp_send(cx, (sp_endpoint){ranks, 0}, &(sp_message){.payload = text, .len = len}));
        FAILS(SP_INVALID, sp_send(cx, (sp_endpoint){0, 2}, &(sp_message){.payload = text, .len = len}));
    }
    OK(sp_barrier(cx, NULL));
}

static bool is_refused_inside(void *domain) {
    uint32_t word = 0;
    FAILS(SP_BUSY, sp_send(cx, (sp_endpoint){right, 0}, &(sp_message){.payload = &ranks, .len = 8}));
    FAILS(SP_BUSY, sp_put(cx, theirs, &word, sizeof word));
    FAILS(SP_BUSY, sp_get(cx, theirs, &word, sizeof word));
    FAILS(SP_BUSY, sp_update(cx, domain, theirs, SP_ADD, &word));
    return true;
}

// Rank 0's left neighbour lets it fall asleep, and then only an update wakes it.
static void check_waking(sp_symmetric block) {
    sp_domain domain;
    OK(sp_put(cx, theirs, &(uint32_t){0}, 4));
    OK(sp_domain_create(cx, NULL, SP_U32, SP_ADD, 0, &domain));
    OK(sp_wait_until(cx, is_refused_inside, &domain));
    sp_remote done = sp_slice(sp_on_rank(block, 0), 4, 4);
    if (right == 0) {
        nanosleep(&(struct timespec){.tv_nsec = 50000000}, NULL);
        OK(sp_put(cx, done, &(uint32_t){0}, 4));
        OK(sp_update(cx, &domain, theirs, SP_ADD, &(uint32_t){1}));
        // No other call follows that could wake it.
        for (uint32_t seen = rank == 0; !seen;) OK(sp_get(cx, done, &seen, 4));
    }
    if (rank == 0) {
        OK(sp_wait_signal(cx, sp_on_rank(block, 0), 1));
        OK(sp_put(cx, done, &(uint32_t){1}, 4));
    }
}

void check_inline(bool is_mapped) {
    sp_symmetric block, freed;
    sp_context *refused;
    FAILS(SP_MISMATCH, sp_open_for_(SP_VIEW_LAYOUT_ + 1, client, 1, &refused));
    CHECK(last_error_has(NULL, "compile it against the library's own header"));
    OK(sp_alloc(cx, BYTES, &freed));
    OK(sp_free(cx, freed));
    OK(sp_alloc(cx, BYTES, &block));
    theirs = sp_on_rank(block, right);
    CHECK(is_inline(theirs) == is_mapped);
    check_arithmetic(block);
    check_same_effects(sp_on_rank(freed, right));
    check_put_in_flight();
    check_sends();
    check_waking(block);
    OK(sp_free(cx, block));
}

// In a job past the view's first ranks, each is reached inline, until the last has died.
void check_inline_in_crowd(void) {
    sp_symmetric block;
    uint64_t word = 0;
    OK(sp_alloc(cx, 8 * ranks, &block));
    for (size_t to = 0; to < ranks; to++) {
        CHECK(sp_try_put_(cx, sp_slice(sp_on_rank(block, to), 8 * rank, 8), &(uint64_t){rank << 8 | to}, 8, true));
    }
    OK(sp_barrier(cx, NULL));
    for (size_t from = 0; from < ranks; from++) {
        OK((sp_get)(cx, sp_slice(sp_on_rank(block, rank), 8 * from, 8), &word, 8));
        CHECK(word == (from << 8 | rank));
    }
    // The others may still be in this barrier when they hear of the death.
    sp_status status = sp_barrier(cx, NULL);
    if (rank == ranks - 1) _exit(0);
    CHECK(status == SP_OK || status == SP_PEER_LOST);
    while ((status = sp_get(cx, sp_on_rank(block, ranks - 1), &word, 8)) == SP_OK) {
        nanosleep(&(struct timespec){.tv_nsec = 5000000}, NULL);
    }
    FAILS(SP_PEER_LOST, status);
    FAILS(SP_PEER_LOST, sp_put(cx, sp_on_rank(block, ranks - 1), &word, 8));
}
