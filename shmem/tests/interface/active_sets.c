/* The deprecated collectives. Ranks outside the set make no call, or are in a set of their own. */
#include "collectives.h"

static struct members members;
static long barrier_sync[SHMEM_BARRIER_SYNC_SIZE], move_sync[MOVES][SHMEM_SYNC_SIZE];
static long reduce_sync[SHMEM_REDUCE_SYNC_SIZE];

#define SET members.start, members.stride / 2, members.size

_Static_assert(SHMEM_SYNC_SIZE >= SHMEM_BCAST_SYNC_SIZE &&
                   SHMEM_SYNC_SIZE >= SHMEM_COLLECT_SYNC_SIZE &&
                   SHMEM_SYNC_SIZE >= SHMEM_ALLTOALL_SYNC_SIZE &&
                   SHMEM_SYNC_SIZE >= SHMEM_ALLTOALLS_SYNC_SIZE &&
                   SHMEM_SYNC_SIZE >= SHMEM_REDUCE_SYNC_SIZE &&
                   SHMEM_SYNC_SIZE >= SHMEM_BARRIER_SYNC_SIZE,
               "one size serves every collective");

void prepare_active_sets(void)
{
    FOR(i, COUNT(barrier_sync))
        barrier_sync[i] = SHMEM_SYNC_VALUE;
    FOR(i, COUNT(reduce_sync))
        reduce_sync[i] = SHMEM_SYNC_VALUE;
    FOR(move, MOVES)
        FOR(i, SHMEM_SYNC_SIZE)
            move_sync[move][i] = SHMEM_SYNC_VALUE;
    shmem_barrier_all();
}

static bool is_restored(const long *sync, int count)
{
    FOR(i, count)
        if (sync[i] != SHMEM_SYNC_VALUE)
            return false;
    return true;
}

/* A barrier may use the same array as the one before it. */
static void check_barriers(void)
{
    enum { ROUNDS = 30 };
    int *cells = area, own = index_of(members, me);
    memset(cells, 0, ROUNDS * sizeof *cells);
    shmem_barrier(SET, barrier_sync);
    FOR(round, ROUNDS) {
        if (round < 2 && own == round * (members.size - 1))
            dawdle();
        shmem_int_p(cells + round, round + 1, member(members, (own + 1) % members.size));
        if (round % 2) {
            shmem_quiet();
            shmem_sync(SET, barrier_sync);
        } else {
            shmem_barrier(SET, barrier_sync);
        }
        CHECK(cells[round] == round + 1);
    }
}

/* Unlike a team's, this broadcast leaves the root's destination alone. */
#define DEFINE_MOVES(bits) \
    static void check_moves##bits(void) \
    { \
        PREPARE_MOVES(int##bits##_t) \
        int own = index_of(members, me), root = members.size - 1; \
        shmem_barrier(SET, barrier_sync); \
        shmem_broadcast##bits(dest[BROADCAST], source, EACH, root, SET, move_sync[BROADCAST]); \
        shmem_collect##bits(dest[COLLECT], source, collected_from(own), SET, move_sync[COLLECT]); \
        shmem_fcollect##bits(dest[FCOLLECT], source, EACH, SET, move_sync[FCOLLECT]); \
        shmem_alltoall##bits(dest[ALLTOALL], source, EACH, SET, move_sync[ALLTOALL]); \
        shmem_alltoalls##bits(dest[ALLTOALLS], source, DEST_STRIDE, SOURCE_STRIDE, EACH, SET, \
                              move_sync[ALLTOALLS]); \
        FOR(move, MOVES) { \
            bool is_left = move == BROADCAST && own == root; \
            FOR(i, CELLS) \
                CHECK(dest[move][i] == (is_left ? UNTOUCHED : after_move(move, members, i))); \
            CHECK(is_restored(move_sync[move], SHMEM_SYNC_SIZE)); \
        } \
    }
DEFINE_MOVES(32)
DEFINE_MOVES(64)

#define WORK ((void *)((char *)area + 2 * MIB))

#define TO_ALL(T, name, OPERAND, op) \
    CHECK_REDUCTION(T, OPERAND, op, \
                    shmem_##name##_##op##_to_all(dest, source, OPERANDS, SET, WORK, reduce_sync); \
                    CHECK(is_restored(reduce_sync, COUNT(reduce_sync))), \
                    shmem_barrier(SET, barrier_sync))

#define INTEGER_TYPES(X, ...) X(short, short, __VA_ARGS__) SIGNED_TYPES(X, __VA_ARGS__)
#define ORDERED_TYPES(X, ...) INTEGER_TYPES(X, __VA_ARGS__) REAL_TYPES(X, __VA_ARGS__)

static void check_reductions_to_all(void)
{
    INTEGER_TYPES(TO_ALL, NUMBER, and)
    INTEGER_TYPES(TO_ALL, NUMBER, or)
    INTEGER_TYPES(TO_ALL, NUMBER, xor)
    ORDERED_TYPES(TO_ALL, NUMBER, max)
    ORDERED_TYPES(TO_ALL, NUMBER, min)
    ORDERED_TYPES(TO_ALL, NUMBER, sum)
    ORDERED_TYPES(TO_ALL, NUMBER, prod)
    COMPLEX_TYPES(TO_ALL, COMPLEX, sum)
    COMPLEX_TYPES(TO_ALL, COMPLEX, prod)
}

static void check_large_reduction(void)
{
    enum { WORDS = 50001 };
    long *words = area;
    FOR(i, WORDS)
        words[i] = i;
    shmem_barrier(SET, barrier_sync);
    shmem_long_sum_to_all(words, words, WORDS, SET, WORK, reduce_sync);
    FOR(i, WORDS)
        CHECK(words[i] == i * members.size);
}

/* Two arrays in turn, with nothing between the reductions, as older programs have it. */
static void check_back_to_back(void)
{
    long *source = area, *sums = source + 1, *work = WORK;
    shmem_barrier(SET, barrier_sync);
    FOR(round, 40) {
        *source = round;
        shmem_long_sum_to_all(sums + round, source, 1, SET,
                              work + round % 2 * (SHMEM_REDUCE_MIN_WRKDATA_SIZE + 1),
                              move_sync[round % 2]);
        CHECK(sums[round] == round * members.size);
    }
}

void check_active_set(struct members set)
{
    members = set;
    check_barriers();
    check_moves32();
    check_moves64();
    check_reductions_to_all();
    check_large_reduction();
    check_back_to_back();
}
