/* Waits and tests, on one variable and on sets. */
#include "interface.h"

static const int comparisons[] = {SHMEM_CMP_EQ, SHMEM_CMP_NE, SHMEM_CMP_GT,
                                  SHMEM_CMP_GE, SHMEM_CMP_LT, SHMEM_CMP_LE};

/* The update goes round the ranks, so rank 0 at least has to wait for it. */
#define IN_A_RING(update, wait) \
    shmem_barrier_all(); \
    if (me == 0) \
        update; \
    wait; \
    if (me != 0) \
        update;

#define DEFINE_SINGLE(T, name, NAME, topic) \
    static void topic##_##name##_##NAME(void) \
    { \
        T *word = area, values[] = {0, 1, (T)-1, (T)(1ull << (8 * sizeof(T) - 2))}; \
        word[1] = 77; \
        FOR(i, COUNT(values) * COUNT(values)) { \
            T a = *word = values[i / COUNT(values)], b = values[i % COUNT(values)]; \
            const int outcomes[] = {a == b, a != b, a > b, a >= b, a < b, a <= b}; \
            FOR(c, COUNT(comparisons)) { \
                CHECK(NAME(name, test)(word, comparisons[c], b) == outcomes[c]); \
                if (outcomes[c]) \
                    NAME(name, wait_until)(word, comparisons[c], b); \
            } \
        } \
        *word = 0; \
        IN_A_RING(shmem_p(word, 1, next), \
                  NAME(name, wait_until)(word, SHMEM_CMP_GT, 0); CHECK(*word == 1)) \
        IN_A_RING(shmem_p(word, 2, next), while (!NAME(name, test)(word, SHMEM_CMP_EQ, 2)) {}) \
        shmem_barrier_all(); \
    }
IN_BOTH_STYLES(ATOMIC_TYPES, DEFINE_SINGLE, single)
IN_BOTH_STYLES(SHORT_TYPES, DEFINE_SINGLE, single)

enum { WORDS = 4 };
static const int none_left[WORDS] = {1, 1, 1, 1}, odd_left[WORDS] = {1, 0, -1, 0};

static bool are_1_and_3(const size_t *indices)
{
    return (indices[0] == 1 && indices[1] == 3) || (indices[0] == 3 && indices[1] == 1);
}

/* Words 1 and 3 equal `wanted`, and every word is at most that. */
#define CHECK_SETS(name, NAME, vector, wanted) \
    CHECK(!NAME(name, test_all##vector)(words, WORDS, NULL, SHMEM_CMP_EQ, wanted)); \
    CHECK(NAME(name, test_all##vector)(words, WORDS, odd_left, SHMEM_CMP_EQ, wanted) == 1); \
    CHECK(NAME(name, test_all##vector)(words, 0, NULL, SHMEM_CMP_EQ, wanted) == 1); \
    NAME(name, wait_until_all##vector)(words, WORDS, NULL, SHMEM_CMP_LE, wanted); \
    NAME(name, wait_until_all##vector)(words, WORDS, odd_left, SHMEM_CMP_EQ, wanted); \
    NAME(name, wait_until_all##vector)(words, WORDS, none_left, SHMEM_CMP_GT, wanted); \
    CHECK(NAME(name, test_any##vector)(words, WORDS, NULL, SHMEM_CMP_GT, wanted) == SIZE_MAX); \
    CHECK(NAME(name, test_some##vector)(words, WORDS, at, odd_left, SHMEM_CMP_LT, wanted) == 0); \
    CHECK_FOUND(NAME(name, test_any##vector), NAME(name, test_some##vector), wanted) \
    CHECK_FOUND(NAME(name, wait_until_any##vector), NAME(name, wait_until_some##vector), wanted)

#define CHECK_FOUND(any, some, wanted) \
    CHECK(any(words, 3, odd_left, SHMEM_CMP_LE, wanted) == 1); \
    CHECK(any(words, WORDS, none_left, SHMEM_CMP_EQ, wanted) == SIZE_MAX); \
    CHECK(any(words, 0, NULL, SHMEM_CMP_EQ, wanted) == SIZE_MAX); \
    /* A series of calls has to give each word that qualifies. */ \
    at[0] = at[1] = any(words, WORDS, NULL, SHMEM_CMP_EQ, wanted); \
    for (int tries = 0; tries < 1000 && at[0] == at[1]; tries++) \
        at[1] = any(words, WORDS, NULL, SHMEM_CMP_EQ, wanted); \
    CHECK(are_1_and_3(at)); \
    at[0] = at[1] = 0; \
    CHECK(some(words, WORDS, at, NULL, SHMEM_CMP_EQ, wanted) == 2 && are_1_and_3(at)); \
    CHECK(some(words, 3, at, odd_left, SHMEM_CMP_LE, wanted) == 1 && at[0] == 1); \
    CHECK(some(words, WORDS, at, none_left, SHMEM_CMP_EQ, wanted) == 0); \
    CHECK(some(words, 0, at, NULL, SHMEM_CMP_EQ, wanted) == 0);

/* The same words, of which the previous rank changes the last, and then the others. */
#define CHECK_BLOCKING(name, NAME, vector, wanted) \
    IN_A_RING(shmem_atomic_set(words + 3, 50, next), \
              CHECK(NAME(name, wait_until_any##vector)(words, WORDS, NULL, SHMEM_CMP_GT, \
                                                       wanted) == 3)) \
    IN_A_RING(shmem_atomic_set(words + 2, 50, next), \
              CHECK(NAME(name, wait_until_some##vector)(words, 3, at, NULL, SHMEM_CMP_GT, \
                                                        wanted) == 1 && at[0] == 2)) \
    IN_A_RING(FOR(i, 2) shmem_atomic_set(words + i, 50, next), \
              NAME(name, wait_until_all##vector)(words, WORDS, NULL, SHMEM_CMP_GT, wanted); \
              CHECK(words[0] == 50 && words[1] == 50)) \
    shmem_barrier_all();

#define DEFINE_SETS(T, name, NAME, topic) \
    static void topic##_##name##_##NAME(void) \
    { \
        T *words = area, each[WORDS] = {4, 2, 9, 7}; \
        size_t at[WORDS]; \
        memcpy(words, (T[]){1, 5, 2, 5}, sizeof each); \
        CHECK_SETS(name, NAME, , 5) \
        CHECK_BLOCKING(name, NAME, , 5) \
        memcpy(words, (T[]){3, 2, 8, 7}, sizeof each); \
        CHECK_SETS(name, NAME, _vector, each) \
        CHECK_BLOCKING(name, NAME, _vector, each) \
    }
IN_BOTH_STYLES(ATOMIC_TYPES, DEFINE_SETS, sets)

#define CHECK_OLD_WAIT(T, wait) \
    *(T *)area = 4; \
    IN_A_RING(shmem_p((T *)area, 3, next), wait; CHECK(*(T *)area == 3)) \
    shmem_barrier_all();

static void check_deprecated_waits(void)
{
    CHECK_OLD_WAIT(short, shmem_short_wait(area, 4))
    CHECK_OLD_WAIT(int, shmem_int_wait(area, 4))
    CHECK_OLD_WAIT(long, shmem_long_wait(area, 4))
    CHECK_OLD_WAIT(long long, shmem_longlong_wait(area, 4))
    /* The brackets reach the functions of `long` behind any generic macros. */
    CHECK_OLD_WAIT(long, (shmem_wait)(area, 4))
    CHECK_OLD_WAIT(long, (shmem_wait_until)(area, _SHMEM_CMP_LT, 4))
}

void check_waits(void)
{
    IN_BOTH_STYLES(ATOMIC_TYPES, RUN, single)
    IN_BOTH_STYLES(SHORT_TYPES, RUN, single)
    IN_BOTH_STYLES(ATOMIC_TYPES, RUN, sets)
    check_deprecated_waits();
}
