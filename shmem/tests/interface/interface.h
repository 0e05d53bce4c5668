/* What the topics of the interface share. */
#pragma once

#include "../check.h"
#include "types.h"

#define AREA_BYTES (3 * MIB)

/* All bits set, in an integer, so that a write which is too narrow shows. */
#define UNTOUCHED (-1)

extern int me, pes, next, previous;

/* Symmetric memory and a context, which differ from one pass of the topics to the next. */
extern void *area;
extern shmem_ctx_t context;

/* The number that `context` has for a rank of the world. */
int in_context(int pe);

/* Completes the operations of both `context` and the default context. */
void complete(void);

/* Also waits for every rank. */
void settle(void);

/* Fits every type, and is never zero. */
static inline int sample(int pe, int index)
{
    return 1 + pe * 13 + index % 13;
}

/* Ranks of the world, as a team or an active set numbers them. */
struct members {
    int start, stride, size;
};

static inline int member(struct members members, int index)
{
    return members.start + index * members.stride;
}

/* Gives -1 for a rank that is not among them. */
static inline int index_of(struct members members, int pe)
{
    FOR(index, members.size)
        if (member(members, index) == pe)
            return index;
    return -1;
}

static inline shmem_team_t team_of(struct members members)
{
    shmem_team_t team;
    CHECK(shmem_team_split_strided(SHMEM_TEAM_WORLD, members.start, members.stride, members.size,
                                   NULL, 0, &team) == 0);
    return team;
}

/* The even ranks, or the odd ones: whichever include this one. */
static inline struct members own_parity(void)
{
    return (struct members){me % 2, 2, (pes + 1 - me % 2) / 2};
}

/* These run once in each pass. */
void check_transfers(void);
void check_sized_transfers(void);
void check_atomics(void);
void check_waits(void);
void check_signals(void);
void check_ordering(void);
void check_progress(void);
void check_locks(void);
void check_collectives(shmem_team_t team, struct members members);
void check_reductions(shmem_team_t team, struct members members);
void check_active_set(struct members members);

/* These run once. */
void check_queries(void);
void check_heap(void);
void check_globals(void);
void check_contexts(void);
void check_teams(void);
void prepare_active_sets(void);
