// Each collective on blocks of several sizes, in its blocking form and with a handle.
#include <stdlib.h>

#include "checks.h"

#define WORD sizeof(uint64_t)
enum { LONGEST = 20000, UNTOUCHED = 77 };
static const sp_operator SUM = {.number = SP_U64, .op = SP_ADD};

static const sp_team *team;
static size_t place, size, root;
static uint64_t *from, *into;
static bool has_handle;
static sp_handle handle;

static sp_status await(sp_status started) {
    sp_handle moved = handle;
    return started == SP_OK ? sp_wait(cx, &moved) : started;
}

#define CALL(name, ...) \
    (has_handle ? await(sp_start_##name(cx, team, __VA_ARGS__, &handle)) : sp_##name(cx, team, __VA_ARGS__))

static uint64_t element(size_t member, size_t at) { return (uint64_t)(member + 1) << 32 | at; }

// Makes `from` this member's elements, and marks `into` as untouched.
static void prepare(size_t count) {
    for (size_t at = 0; at <= size * (count + 2 * size); at++) from[at] = element(place, at), into[at] = UNTOUCHED;
}

// Checks that the block at `*at` has the sum of the elements from `first` on, of the members from `low` to
// below `high`, and steps past it.
static void expect_sum(size_t *at, size_t count, size_t low, size_t high, size_t first) {
    bool is_right = true;
    for (size_t index = 0; index < count; index++) {
        uint64_t sum = 0;
        for (size_t member = low; member < high; member++) sum += element(member, first + index);
        is_right &= into[(*at)++] == sum;
    }
    CHECK(is_right);
}

// All of the result is that block, or one such block from each member.
static void expect_one(size_t count, size_t low, size_t high, size_t first) {
    size_t at = 0;
    expect_sum(&at, count, low, high, first);
    CHECK(into[at] == UNTOUCHED);
    prepare(count);
}

static void expect_each(size_t count, size_t first) {
    size_t at = 0;
    for (size_t member = 0; member < size; member++) expect_sum(&at, count, member, member + 1, first);
    CHECK(into[at] == UNTOUCHED);
    prepare(count);
}

static void check_even(size_t count) {
    size_t block = count * WORD, all = size * block;
    bool is_root = place == root;
    prepare(count);
    OK(CALL(gather, root, from, block, is_root ? into : NULL, all));
    if (is_root) expect_each(count, 0);
    OK(CALL(scatter, root, is_root ? from : NULL, all, into, block));
    expect_one(count, root, root + 1, place * count);
    OK(CALL(all_gather_into, from, block, into, all));
    expect_each(count, 0);
    OK(CALL(all_to_all_into, from, into, all));
    expect_each(count, place * count);
    OK(CALL(scan, &SUM, from, into, count));
    expect_one(count, 0, place + 1, 0);
    OK(CALL(exclusive_scan, &SUM, from, into, count));
    expect_one(place == 0 ? 0 : count, 0, place, 0);
    OK(CALL(reduce_scatter, &SUM, from, size * count, into, count));
    expect_one(count, 0, size, place * count);
}

static void check_in_place(size_t count) {
    size_t block = count * WORD;
    memcpy(into, from, block);
    OK(CALL(broadcast, root, into, block));
    expect_one(count, root, root + 1, 0);
    memcpy(into, from, block);
    OK(CALL(reduce, root, &SUM, into, count));
    expect_one(count, place == root ? 0 : place, place == root ? size : place + 1, 0);
    memcpy(into, from, block);
    OK(CALL(all_reduce, &SUM, into, count));
    expect_one(count, 0, size, 0);
    memcpy(into + place * count, from, block);
    OK(CALL(all_gather, into, size * block));
    expect_each(count, 0);
    memcpy(into, from, size * block);
    OK(CALL(all_to_all, into, size * block));
    expect_each(count, place * count);
}

// The block from one member to another has `count` elements, and as many more as their places add up to.
static size_t before(size_t count, size_t sender, size_t receiver) {
    return receiver * (count + sender) + receiver * (receiver - 1) / 2;
}

static void expect_uneven(size_t count, size_t receiver, const size_t *received) {
    size_t at = 0;
    for (size_t member = 0; member < size; member++) {
        CHECK(received[member] == (count + member + receiver) * WORD);
        expect_sum(&at, received[member] / WORD, member, member + 1, before(count, member, receiver));
    }
    CHECK(into[at] == UNTOUCHED);
    prepare(count);
}

static void check_uneven(size_t count) {
    size_t sent[size], received[size], room = size * (count + 2 * size) * WORD, member, needed;
    bool is_root = place == root;
    for (size_t to = 0; to < size; to++) sent[to] = (count + place + to) * WORD;
    OK(CALL(gather_uneven, root, from, sent[0], is_root ? into : NULL, room, is_root ? received : NULL));
    if (is_root) expect_uneven(count, 0, received);
    OK(CALL(scatter_uneven, root, is_root ? from : NULL, is_root ? sent : NULL, into, room, received));
    CHECK(received[0] == (count + root + place) * WORD);
    expect_one(received[0] / WORD, root, root + 1, before(count, root, place));
    OK(CALL(all_gather_uneven, from, sent[0], into, room, received));
    expect_uneven(count, 0, received);

    size_t exact = before(count, root, size) * WORD;
    if (exact != 0) {
        FAILS(SP_TOO_SMALL, CALL(all_to_all_uneven, from, sent, into, is_root ? exact - 1 : room, received));
        OK(sp_last_shortfall(cx, &member, &needed));
        CHECK(member == root && needed == exact && into[0] == UNTOUCHED);
    }
    OK(CALL(all_to_all_uneven, from, sent, into, is_root ? exact : room, received));
    expect_uneven(count, place, received);
}

// Keeps the earlier member's element, so a scan that mixed up the order would show.
static void keep_first(void *first, const void *second, void *user) { (void)first, (void)second, (void)user; }

static void check_several_at_once(void) {
    sp_handle handles[3];
    bool is_done = false;
    prepare(1);
    OK(sp_start_barrier(cx, team, &handles[0]));
    OK(sp_start_scan(cx, team, &(sp_operator){.combine = keep_first, .size = WORD}, from, into, 1, &handles[1]));
    OK(sp_start_all_reduce(cx, team, &SUM, from + 1, 1, &handles[2]));
    while (sp_test(&handles[2], &is_done) == SP_OK && !is_done && sp_poll(cx, NULL) == SP_OK) {}
    FAILS(SP_INVALID, sp_wait(spare, &handles[2]));
    for (size_t at = 3; at-- > 0;) OK(sp_wait(cx, &handles[at]));
    FAILS(SP_INVALID, sp_wait(cx, &handles[0]));
    CHECK(is_done && into[0] == element(0, 0) && (uint32_t)from[1] == size);
}

void check_blocks(const sp_team *members, size_t own_place, size_t team_size) {
    const size_t counts[] = {0, 1, 100, LONGEST};
    team = members, place = own_place, size = team_size;
    from = calloc(size * (LONGEST + 4 * size) + 1, WORD), into = calloc(size * (LONGEST + 4 * size) + 1, WORD);
    for (size_t at = 0; at < 8; at++) {
        has_handle = at % 2, root = at % size;
        check_even(counts[at / 2]);
        check_in_place(counts[at / 2]);
        check_uneven(counts[at / 2]);
    }
    check_several_at_once();
    free(from), free(into);
}

// The last rank's call is refused. It fails on the others too, and the next collective is in step.
#define REFUSED(status, ...)                              \
    do {                                                  \
        FAILS(is_odd ? status : SP_MISMATCH, __VA_ARGS__); \
        OK(sp_barrier(cx, NULL));                         \
    } while (0)

void check_refused_blocks(void) {
    bool is_odd = rank == ranks - 1;
    uint64_t out[ranks], in[ranks];
    size_t sent[ranks], received[ranks], all = sizeof out;
    for (size_t at = 0; at < ranks; at++) out[at] = 0, sent[at] = WORD;
    team = NULL;
    for (int form = 0; form < 2; form++) {
        has_handle = form;
        REFUSED(SP_NULL, CALL(gather, ranks - 1, out, WORD, NULL, all));
        REFUSED(SP_INVALID, CALL(gather, ranks - 1, out, WORD, in, all - 1));
        REFUSED(SP_INVALID, CALL(scatter, is_odd ? ranks : 0, out, all, in, WORD));
        REFUSED(SP_INVALID, CALL(all_to_all_into, out, is_odd ? out : in, all));
        CHECK(!is_odd || last_error_has(cx, "overlap"));
        REFUSED(SP_NULL, CALL(scan, is_odd ? NULL : &SUM, out, in, 1));
        REFUSED(SP_INVALID, CALL(exclusive_scan, &SUM, (char *)out + is_odd, in, 1));
        REFUSED(SP_INVALID, CALL(reduce_scatter, &SUM, out, ranks - is_odd, in, 1));
        REFUSED(SP_NULL, CALL(all_gather_uneven, out, WORD, in, all, is_odd ? NULL : received));
        REFUSED(SP_NULL, CALL(scatter_uneven, 0, out, sent, in, all, is_odd ? NULL : received));
        REFUSED(SP_INVALID, CALL(all_to_all_uneven, out, sent, in, all, is_odd ? sent : received));
        REFUSED(SP_INVALID, CALL(all_to_all_uneven, out, sent, in, all, is_odd ? (void *)out : received));
        REFUSED(SP_INVALID, CALL(all_gather_uneven, out, WORD, in, all, is_odd ? (void *)in : received));
        REFUSED(SP_INVALID, CALL(all_to_all_uneven, out, sent, is_odd ? (void *)sent : in, all, received));
        sent[0] = is_odd ? SIZE_MAX : WORD;
        REFUSED(SP_INVALID, CALL(all_to_all_uneven, out, sent, in, all, received));
        sent[0] = WORD;
    }
    FAILS(SP_INVALID, sp_last_shortfall(cx, sent, received));

    // A refused start does not wait for the others, which wait for what follows it.
    sp_symmetric flag;
    OK(sp_alloc(cx, 4, &flag));
    if (!is_odd) OK(sp_wait_signal(cx, sp_on_rank(flag, rank), 1));
    FAILS(is_odd ? SP_NULL : SP_MISMATCH, await(sp_start_barrier(cx, NULL, is_odd ? NULL : &handle)));
    for (size_t to = 0; is_odd && to < rank; to++) {
        OK(sp_put_signal(cx, sp_on_rank(flag, to), NULL, 0, sp_on_rank(flag, to), 1));
    }
    OK(await(sp_start_quiesce(cx, &handle)));
    OK(sp_free(cx, flag));
}
