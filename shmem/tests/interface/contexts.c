/* Making and destroying contexts, of the world and of teams. */
#include "interface.h"

static int cell;

static void check_options(long options)
{
    shmem_ctx_t ctx;
    shmem_team_t team;
    CHECK(shmem_ctx_create(options, &ctx) == 0);
    CHECK(ctx != SHMEM_CTX_INVALID && ctx != SHMEM_CTX_DEFAULT);
    CHECK(shmem_ctx_get_team(ctx, &team) == 0 && team == SHMEM_TEAM_WORLD);
    int value = options * MOST_PES + me + 1;
    shmem_ctx_int_put_nbi(ctx, &cell, &value, 1, next);
    /* It completes the put. */
    shmem_ctx_destroy(ctx);
    shmem_sync_all();
    CHECK(cell == options * MOST_PES + previous + 1);
    shmem_sync_all();
}

static void check_predefined(void)
{
    shmem_ctx_t ctx = SHMEM_CTX_DEFAULT;
    shmem_team_t team;
    CHECK(shmem_ctx_get_team(SHMEM_CTX_DEFAULT, &team) == 0 && team == SHMEM_TEAM_WORLD);
    CHECK(shmem_ctx_get_team(SHMEM_CTX_INVALID, &team) != 0 && team == SHMEM_TEAM_INVALID);
    CHECK(shmem_team_create_ctx(SHMEM_TEAM_INVALID, 0, &ctx) != 0 && ctx == SHMEM_CTX_INVALID);
    shmem_ctx_fence(ctx);
    shmem_ctx_quiet(ctx);
    shmem_ctx_destroy(ctx);
}

/* It is no collective, so each rank makes a different number. */
static void check_many(void)
{
    enum { EACH = 20 };
    shmem_ctx_t contexts[EACH * MOST_PES];
    cell = 0;
    shmem_sync_all();
    FOR(i, EACH * (me + 1)) {
        CHECK(shmem_ctx_create(0, contexts + i) == 0);
        shmem_ctx_int_atomic_inc(contexts[i], &cell, next);
    }
    FOR(i, EACH * (me + 1))
        shmem_ctx_destroy(contexts[i]);
    shmem_sync_all();
    CHECK(cell == EACH * (previous + 1));
}

static void check_of_team(struct members members)
{
    shmem_team_t team, found;
    shmem_ctx_t ctx;
    cell = UNTOUCHED;
    shmem_sync_all();
    CHECK(shmem_team_split_strided(SHMEM_TEAM_WORLD, members.start, members.stride, members.size,
                                   &(shmem_team_config_t){.num_contexts = 1},
                                   SHMEM_TEAM_NUM_CONTEXTS, &team) == 0);
    int own = index_of(members, me);
    if (own >= 0) {
        CHECK(shmem_team_create_ctx(team, 0, &ctx) == 0);
        CHECK(shmem_ctx_get_team(ctx, &found) == 0 && found == team);
        shmem_ctx_int_p(ctx, &cell, me, (own + 1) % members.size);
        /* It destroys the context too, which completes the put. */
        shmem_team_destroy(team);
    }
    shmem_sync_all();
    CHECK(cell == (own < 0 ? UNTOUCHED : member(members, (own + members.size - 1) % members.size)));
}

void check_contexts(void)
{
    const long options[] = {0, SHMEM_CTX_PRIVATE, SHMEM_CTX_SERIALIZED, SHMEM_CTX_NOSTORE,
                            SHMEM_CTX_PRIVATE | SHMEM_CTX_NOSTORE};
    FOR(i, COUNT(options))
        check_options(options[i]);
    check_predefined();
    check_many();
    check_of_team((struct members){(pes - 1) % 2, 2, (pes + 1) / 2});
    check_of_team((struct members){pes / 2, 1, (pes + 1) / 2});
}
