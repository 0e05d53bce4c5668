/* Atomics of every type, by their present and their deprecated names. */
#include "interface.h"

/* Has a bit in the highest byte, so that an operation which is too narrow shows. */
#define WIDE(T, low) ((T)((T)(1ull << (8 * sizeof(T) - 3)) + (low)))

/* Each rank has the next one's word to itself. The neighbouring words have to stay as they are. */
#define BEGIN(T, initial) \
    T *word = (T *)area + 1; \
    word[-1] = word[1] = (T)UNTOUCHED; \
    *word = initial; \
    shmem_sync_all();

#define END(T, final) \
    settle(); \
    CHECK(*word == (final) && word[-1] == (T)UNTOUCHED && word[1] == (T)UNTOUCHED);

/* Operations that return nothing at once are in no order until they are completed. */
#define COMPLETED(call) (call, complete())

#define DEFINE_EXTENDED(T, name, CALL, topic) \
    static void topic##_##name##_##CALL(void) \
    { \
        T fetched, own = (T)(me + 0.25), wide = WIDE(T, 0); \
        BEGIN(T, wide) \
        CHECK(CALL(name, atomic_fetch, next, (const T *)word) == wide); \
        COMPLETED(CALL(name, atomic_set, next, word, (T)-7)); \
        COMPLETED(CALL(name, atomic_fetch_nbi, next, &fetched, word)); \
        CHECK(fetched == (T)-7); \
        CHECK(CALL(name, atomic_swap, next, word, wide) == (T)-7); \
        COMPLETED(CALL(name, atomic_swap_nbi, next, &fetched, word, own)); \
        CHECK(fetched == wide); \
        END(T, (T)(previous + 0.25)) \
    }
IN_ALL_STYLES(EXTENDED_ATOMIC_TYPES, DEFINE_EXTENDED, exchange)

#define DEFINE_STANDARD(T, name, CALL, topic) \
    static void topic##_##name##_##CALL(void) \
    { \
        T fetched; \
        BEGIN(T, (T)-1) \
        CHECK(CALL(name, atomic_fetch_inc, next, word) == (T)-1); \
        COMPLETED(CALL(name, atomic_inc, next, word)); \
        COMPLETED(CALL(name, atomic_fetch_inc_nbi, next, &fetched, word)); \
        CHECK(fetched == 1); \
        CHECK(CALL(name, atomic_fetch_add, next, word, WIDE(T, 10)) == 2); \
        COMPLETED(CALL(name, atomic_add, next, word, (T)-5)); \
        COMPLETED(CALL(name, atomic_fetch_add_nbi, next, &fetched, word, 3)); \
        CHECK(fetched == WIDE(T, 7)); \
        CHECK(CALL(name, atomic_compare_swap, next, word, 10, 1) == WIDE(T, 10)); \
        CHECK(CALL(name, atomic_compare_swap, next, word, WIDE(T, 10), (T)-2) == WIDE(T, 10)); \
        COMPLETED(CALL(name, atomic_compare_swap_nbi, next, &fetched, word, 2, 1)); \
        CHECK(fetched == (T)-2); \
        COMPLETED(CALL(name, atomic_compare_swap_nbi, next, &fetched, word, (T)-2, WIDE(T, me))); \
        CHECK(fetched == (T)-2); \
        END(T, WIDE(T, previous)) \
    }
IN_ALL_STYLES(ATOMIC_TYPES, DEFINE_STANDARD, arithmetic)

#define DEFINE_BITWISE(T, name, CALL, topic) \
    static void topic##_##name##_##CALL(void) \
    { \
        T fetched; \
        BEGIN(T, 0x0f) \
        CHECK(CALL(name, atomic_fetch_or, next, word, WIDE(T, 0x11)) == 0x0f); \
        COMPLETED(CALL(name, atomic_or, next, word, 0x22)); \
        COMPLETED(CALL(name, atomic_fetch_or_nbi, next, &fetched, word, 0x44)); \
        CHECK(fetched == WIDE(T, 0x3f)); \
        CHECK(CALL(name, atomic_fetch_and, next, word, (T)~0x81) == WIDE(T, 0x7f)); \
        COMPLETED(CALL(name, atomic_and, next, word, (T)~0x82)); \
        COMPLETED(CALL(name, atomic_fetch_and_nbi, next, &fetched, word, 0xf8)); \
        CHECK(fetched == WIDE(T, 0x7c)); \
        CHECK(CALL(name, atomic_fetch_xor, next, word, WIDE(T, 0x09)) == 0x78); \
        COMPLETED(CALL(name, atomic_xor, next, word, 0x12)); \
        COMPLETED(CALL(name, atomic_fetch_xor_nbi, next, &fetched, word, 0x24 + (me << 8))); \
        CHECK(fetched == WIDE(T, 0x63)); \
        END(T, WIDE(T, 0x47 + (previous << 8))) \
    }
IN_ALL_STYLES(BITWISE_ATOMIC_TYPES, DEFINE_BITWISE, bitwise)

#define DEFINE_OLD_EXTENDED(T, name, NAME, topic) \
    static void topic##_##name##_##NAME(void) \
    { \
        BEGIN(T, 1) \
        COMPLETED(NAME(name, set)(word, (T)-2.5, next)); \
        CHECK(NAME(name, fetch)(word, next) == (T)-2.5); \
        CHECK(NAME(name, swap)(word, WIDE(T, me), next) == (T)-2.5); \
        END(T, WIDE(T, previous)) \
    }
IN_BOTH_STYLES(SIGNED_TYPES, DEFINE_OLD_EXTENDED, old_exchange)
IN_BOTH_STYLES(FLOAT_TYPES, DEFINE_OLD_EXTENDED, old_exchange)

#define DEFINE_OLD_STANDARD(T, name, NAME, topic) \
    static void topic##_##name##_##NAME(void) \
    { \
        BEGIN(T, WIDE(T, 0)) \
        COMPLETED(NAME(name, inc)(word, next)); \
        CHECK(NAME(name, finc)(word, next) == WIDE(T, 1)); \
        COMPLETED(NAME(name, add)(word, 10, next)); \
        CHECK(NAME(name, fadd)(word, -3, next) == WIDE(T, 12)); \
        CHECK(NAME(name, cswap)(word, 9, 1, next) == WIDE(T, 9)); \
        CHECK(NAME(name, cswap)(word, WIDE(T, 9), me, next) == WIDE(T, 9)); \
        END(T, previous) \
    }
IN_BOTH_STYLES(SIGNED_TYPES, DEFINE_OLD_STANDARD, old_arithmetic)

/* All ranks, the owner too, draw tickets from one counter in three ways. */
static void check_contention(void)
{
    enum { DRAWS = 150 };
    int *counter = area, *times_drawn = counter + 1;
    memset(area, 0, (1 + pes * DRAWS) * sizeof(int));
    shmem_sync_all();
    FOR(draw, DRAWS) {
        int ticket = 0, seen;
        if (draw % 3 == 0)
            ticket = shmem_int_atomic_fetch_inc(counter, 0);
        else if (draw % 3 == 1)
            ticket = shmem_ctx_int_atomic_fetch_add(context, counter, 1, in_context(0));
        else
            while ((seen = shmem_int_atomic_compare_swap(counter, ticket, ticket + 1, 0)) != ticket)
                ticket = seen;
        CHECK(0 <= ticket && ticket < pes * DRAWS);
        shmem_int_atomic_inc(times_drawn + ticket, pes - 1);
    }
    shmem_barrier_all();
    if (me == pes - 1)
        FOR(ticket, pes * DRAWS)
            CHECK(times_drawn[ticket] == 1);
}

void check_atomics(void)
{
    IN_ALL_STYLES(EXTENDED_ATOMIC_TYPES, RUN, exchange)
    IN_ALL_STYLES(ATOMIC_TYPES, RUN, arithmetic)
    IN_ALL_STYLES(BITWISE_ATOMIC_TYPES, RUN, bitwise)
    IN_BOTH_STYLES(SIGNED_TYPES, RUN, old_exchange)
    IN_BOTH_STYLES(FLOAT_TYPES, RUN, old_exchange)
    IN_BOTH_STYLES(SIGNED_TYPES, RUN, old_arithmetic)
    check_contention();
}
