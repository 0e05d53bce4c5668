// Each operation on each type, and a counter that all ranks contend for.
#include "checks.h"

static const sp_op ARITHMETIC = SP_GET | SP_SET | SP_COMPARE_SWAP | SP_ADD | SP_MUL | SP_MIN | SP_MAX;

// Checks the old value that an operation fetches.
#define STEP(T, op, before, ...)                                     \
    do {                                                             \
        T old;                                                       \
        OK(sp_fetch(cx, &domain, word, op, (T[]){__VA_ARGS__}, &old)); \
        CHECK(old == (T)(before));                                   \
    } while (0)

// `least` is what a minimum of 5 and -1 leaves, which tells signed types from unsigned ones.
#define CHECK_TYPE(T, number, least)                                               \
    do {                                                                           \
        OK(sp_domain_create(cx, NULL, number, ARITHMETIC, SP_ACQUIRE | SP_RELEASE, &domain)); \
        OK(sp_put(cx, word, &(uint64_t){0}, 8));                                   \
        STEP(T, SP_SET, 0, 2);                                                     \
        STEP(T, SP_ADD, 2, 1);                                                     \
        STEP(T, SP_MUL, 3, 3);                                                     \
        STEP(T, SP_COMPARE_SWAP, 9, 8, 1);                                         \
        STEP(T, SP_COMPARE_SWAP, 9, 9, 4);                                         \
        STEP(T, SP_MAX, 4, 5);                                                     \
        STEP(T, SP_MIN, 5, (T)-1);                                                 \
        STEP(T, SP_GET, least, 0);                                                 \
    } while (0)

void check_atomics(void) {
    sp_symmetric block;
    sp_domain domain;
    OK(sp_alloc(cx, 24, &block));
    sp_remote word = sp_on_rank(block, right), bits = sp_slice(word, 8, 8);
    CHECK_TYPE(uint32_t, SP_U32, 5);
    CHECK_TYPE(int32_t, SP_I32, -1);
    CHECK_TYPE(uint64_t, SP_U64, 5);
    CHECK_TYPE(int64_t, SP_I64, -1);
    CHECK_TYPE(float, SP_F32, -1);
    CHECK_TYPE(double, SP_F64, -1);

    word = bits;
    OK(sp_domain_create(cx, NULL, SP_U64, SP_GET | SP_ADD | SP_AND | SP_OR | SP_XOR, 0, &domain));
    STEP(uint64_t, SP_OR, 0, 12);
    STEP(uint64_t, SP_OR, 12, 6);
    STEP(uint64_t, SP_AND, 14, 7);
    STEP(uint64_t, SP_XOR, 6, 3);
    STEP(uint64_t, SP_GET, 5, 0);

    uint64_t one = 1, total;
    word = sp_slice(sp_on_rank(block, 0), 16, 8);
    for (int turn = 0; turn < 100; turn++) OK(sp_update(cx, &domain, word, SP_ADD, &one));
    OK(sp_flush(cx));
    OK(sp_barrier(cx, NULL));
    OK(sp_fetch(cx, &domain, word, SP_GET, NULL, &total));
    CHECK(total == 100 * ranks);

    FAILS(SP_NULL, sp_fetch(cx, &domain, word, SP_ADD, NULL, &total));
    FAILS(SP_NULL, sp_fetch(cx, &domain, word, SP_ADD, &one, NULL));
    FAILS(SP_NULL, sp_update(cx, NULL, word, SP_ADD, &one));
    FAILS(SP_INVALID, sp_update(cx, &(sp_domain){0}, word, SP_ADD, &one));
    FAILS(SP_INVALID, sp_update(cx, &domain, word, SP_MUL, &one));
    FAILS(SP_INVALID, sp_update(cx, &domain, word, SP_ADD | SP_OR, &one));
    FAILS(SP_INVALID, sp_update(cx, &domain, sp_slice(sp_on_rank(block, 0), 4, 8), SP_ADD, &one));
    FAILS(SP_INVALID, sp_domain_create(cx, NULL, 0, SP_ADD, 0, &domain));
    FAILS(SP_INVALID, sp_domain_create(cx, NULL, SP_U32, 1u << 20, 0, &domain));
    FAILS(SP_INVALID, sp_domain_create(cx, NULL, SP_F32, SP_XOR, 0, &domain));
    OK(sp_free(cx, block));
}
