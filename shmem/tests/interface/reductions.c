/* Every reduction of every type, on a team. */
#include "collectives.h"

static shmem_team_t team;
static struct members members;

#define REDUCE(T, name, NAME, OPERAND, op) \
    CHECK_REDUCTION(T, OPERAND, op, \
                    CHECK(NAME(name, op##_reduce)(team, dest, source, OPERANDS) == 0), \
                    shmem_team_sync(team))

#define DEFINE(T, name, NAME, topic, OPERAND, first, second) \
    static void topic##_##name##_##NAME(void) \
    { \
        REDUCE(T, name, NAME, OPERAND, first) \
        REDUCE(T, name, NAME, OPERAND, second) \
    }

#define DEFINE_BITWISE(T, name, NAME, topic) \
    static void topic##_##name##_##NAME(void) \
    { \
        REDUCE(T, name, NAME, NUMBER, and) \
        REDUCE(T, name, NAME, NUMBER, or) \
        REDUCE(T, name, NAME, NUMBER, xor) \
    }

IN_BOTH_STYLES(BITWISE_REDUCTION_TYPES, DEFINE_BITWISE, bitwise)
IN_BOTH_STYLES(RMA_TYPES, DEFINE, extremes, NUMBER, max, min)
IN_BOTH_STYLES(RMA_TYPES, DEFINE, arithmetic, NUMBER, sum, prod)
IN_BOTH_STYLES(COMPLEX_TYPES, DEFINE, arithmetic, COMPLEX, sum, prod)

void check_reductions(shmem_team_t of_team, struct members its_members)
{
    team = of_team;
    members = its_members;
    IN_BOTH_STYLES(BITWISE_REDUCTION_TYPES, RUN, bitwise)
    IN_BOTH_STYLES(RMA_TYPES, RUN, extremes)
    IN_BOTH_STYLES(RMA_TYPES, RUN, arithmetic)
    IN_BOTH_STYLES(COMPLEX_TYPES, RUN, arithmetic)
}
