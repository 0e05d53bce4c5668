/* The collectives that move data, on a team. */
#include "collectives.h"

static shmem_team_t team;
static struct members members;

#define DEFINE(T, name, NAME, topic) \
    static void topic##_##name##_##NAME(void) \
    { \
        PREPARE_MOVES(T) \
        size_t given = collected_from(index_of(members, me)); \
        shmem_team_sync(team); \
        CHECK(NAME(name, broadcast)(team, dest[BROADCAST], source, EACH, members.size - 1) == 0); \
        CHECK(NAME(name, collect)(team, dest[COLLECT], source, given) == 0); \
        CHECK(NAME(name, fcollect)(team, dest[FCOLLECT], source, EACH) == 0); \
        CHECK(NAME(name, alltoall)(team, dest[ALLTOALL], source, EACH) == 0); \
        CHECK(NAME(name, alltoalls)(team, dest[ALLTOALLS], source, DEST_STRIDE, SOURCE_STRIDE, \
                                    EACH) == 0); \
        FOR(move, MOVES) \
            FOR(i, CELLS) \
                CHECK(dest[move][i] == (T)after_move(move, members, i)); \
    }
#define UNTYPED(name, routine) shmem_##routine##mem
IN_BOTH_STYLES(RMA_TYPES, DEFINE, move)
DEFINE(char, bytes, UNTYPED, move)

/* A root that runs ahead, and a source that changes as soon as the call returns. */
static void check_back_to_back(void)
{
    enum { ROUNDS = 40 };
    long *source = area, *told = source + 1, *sums = told + ROUNDS;
    shmem_team_sync(team);
    FOR(round, ROUNDS) {
        *source = 100 * round + me;
        shmem_long_broadcast(team, told + round, source, 1, round / 10 % members.size);
        CHECK(told[round] == 100 * round + member(members, round / 10 % members.size));
    }
    FOR(round, ROUNDS) {
        *source = round;
        shmem_long_sum_reduce(team, sums + round, source, 1);
        CHECK(sums[round] == round * members.size);
    }
}

static void check_lengths(int each)
{
    int *source = area, *dest = source + MIB / sizeof(int), own = index_of(members, me);
    int all = each * members.size;
    FOR(i, all)
        source[i] = i * MOST_PES + own;
#define CHECK_CALL(call, count, expected) \
    dest[count] = UNTOUCHED; \
    shmem_team_sync(team); \
    CHECK(call == 0); \
    FOR(i, count) \
        CHECK(dest[i] == (expected)); \
    CHECK(dest[count] == UNTOUCHED);
    CHECK_CALL(shmem_int_broadcast(team, dest, source, all, 0), all, i * MOST_PES)
    CHECK_CALL(shmem_int_fcollect(team, dest, source, each), all, i % each * MOST_PES + i / each)
    CHECK_CALL(shmem_int_alltoall(team, dest, source, each), all,
               (own * each + i % each) * MOST_PES + i / each)
    CHECK_CALL(shmem_int_collect(team, dest, source, each), all, i % each * MOST_PES + i / each)
    CHECK_CALL(shmem_int_alltoalls(team, dest, source, 1, 1, each), all,
               (own * each + i % each) * MOST_PES + i / each)
    CHECK_CALL(shmem_int_max_reduce(team, dest, source, all), all, i * MOST_PES + members.size - 1)
    dest = source;
    CHECK_CALL(shmem_int_min_reduce(team, dest, source, all), all, i * MOST_PES)
}

void check_collectives(shmem_team_t of_team, struct members its_members)
{
    team = of_team;
    members = its_members;
    IN_BOTH_STYLES(RMA_TYPES, RUN, move)
    RUN(char, bytes, UNTYPED, move)
    check_back_to_back();
    check_lengths(0);
    check_lengths(1001);
    check_lengths((MIB / sizeof(int) - 1) / members.size);
}
