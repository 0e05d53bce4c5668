/* Making, asking about and destroying teams. */
#include "interface.h"

enum { MOST_TEAMS = 62 };

static void check_members(shmem_team_t team, struct members members)
{
    static int own, all[MOST_PES];
    if (index_of(members, me) < 0) {
        CHECK(team == SHMEM_TEAM_INVALID);
        return;
    }
    CHECK(shmem_team_my_pe(team) == index_of(members, me));
    CHECK(shmem_team_n_pes(team) == members.size);
    FOR(pe, pes)
        CHECK(shmem_team_translate_pe(SHMEM_TEAM_WORLD, pe, team) == index_of(members, pe));
    CHECK(shmem_team_translate_pe(team, members.size, SHMEM_TEAM_WORLD) == -1);
    CHECK(shmem_team_translate_pe(team, -1, SHMEM_TEAM_WORLD) == -1);
    own = me;
    CHECK(shmem_team_sync(team) == 0 && shmem_int_fcollect(team, all, &own, 1) == 0);
    FOR(i, members.size) {
        CHECK(all[i] == member(members, i));
        CHECK(shmem_team_translate_pe(team, i, SHMEM_TEAM_WORLD) == all[i]);
    }
}

static void check_every_triplet(void)
{
    FOR(start, pes) {
        for (int stride = -2; stride <= 3; stride++) {
            for (struct members members = {start, stride, 1};; members.size++) {
                int last = member(members, members.size - 1);
                if (last < 0 || last >= pes || (stride == 0 && members.size > 1))
                    break;
                shmem_team_t team = team_of(members);
                check_members(team, members);
                shmem_team_destroy(team);
            }
        }
    }
}

static void check_refusals(void)
{
    const struct members wrong[] = {{0, 1, pes + 1}, {pes, 1, 1}, {-1, 1, 1},       {0, 1, 0},
                                    {0, 1, -1},      {0, pes, 2}, {0, INT32_MAX, 3}, {0, -1, 2}};
    shmem_team_t team, other;
    FOR(i, COUNT(wrong)) {
        team = SHMEM_TEAM_WORLD;
        CHECK(shmem_team_split_strided(SHMEM_TEAM_WORLD, wrong[i].start, wrong[i].stride,
                                       wrong[i].size, NULL, 0, &team) != 0);
        CHECK(team == SHMEM_TEAM_INVALID);
    }
    team = SHMEM_TEAM_WORLD;
    CHECK(shmem_team_split_strided(SHMEM_TEAM_INVALID, 0, 1, 1, NULL, 0, &team) != 0);
    CHECK(team == SHMEM_TEAM_INVALID);
    team = other = SHMEM_TEAM_WORLD;
    CHECK(shmem_team_split_2d(SHMEM_TEAM_INVALID, 1, NULL, 0, &team, NULL, 0, &other) != 0);
    CHECK(team == SHMEM_TEAM_INVALID && other == SHMEM_TEAM_INVALID);

    shmem_team_config_t config;
    CHECK(shmem_team_my_pe(team) == -1 && shmem_team_n_pes(team) == -1);
    CHECK(shmem_team_get_config(team, SHMEM_TEAM_NUM_CONTEXTS, &config) != 0);
    CHECK(shmem_team_translate_pe(team, 0, SHMEM_TEAM_WORLD) == -1);
    CHECK(shmem_team_translate_pe(SHMEM_TEAM_WORLD, 0, team) == -1);
}

static int contexts_of(shmem_team_t team)
{
    shmem_team_config_t config = {.num_contexts = -1};
    CHECK(shmem_team_get_config(team, SHMEM_TEAM_NUM_CONTEXTS, &config) == 0);
    return config.num_contexts;
}

/* The last row may be short, and a range beyond the team counts as its size. */
static void check_grid(int range)
{
    shmem_team_t row, column;
    shmem_team_config_t config = {.num_contexts = 2};
    CHECK(shmem_team_split_2d(SHMEM_TEAM_WORLD, range, &config, SHMEM_TEAM_NUM_CONTEXTS, &row,
                              &config, 0, &column) == 0);
    int width = range < pes ? range : pes, x = me % width, first = me - x;
    check_members(row, (struct members){first, 1, pes - first < width ? pes - first : width});
    shmem_sync_all();
    check_members(column, (struct members){x, width, (pes - x + width - 1) / width});
    CHECK(contexts_of(row) == 2 && contexts_of(column) == 0);
    CHECK(shmem_team_translate_pe(row, x, column) == me / width);
    shmem_team_destroy(row);
    shmem_team_destroy(column);
}

/* A team is numbered by its parent, and outlives it. */
static void check_nested(void)
{
    struct members outer = {pes > 1, 1, pes - (pes > 1)};
    shmem_team_t parent = team_of(outer), child;
    if (parent == SHMEM_TEAM_INVALID)
        return;
    int start = outer.size > 1, size = (outer.size - start + 1) / 2;
    CHECK(shmem_team_split_strided(parent, start, 2, size, NULL, 0, &child) == 0);
    if (child != SHMEM_TEAM_INVALID)
        CHECK(shmem_team_translate_pe(child, 0, parent) == start);
    shmem_team_destroy(parent);
    check_members(child, (struct members){outer.start + start, 2, size});
    shmem_team_destroy(child);
}

/* A split that only one member refuses fails on all, and is not taken for that member's next. */
static void check_lone_refusal(void)
{
    shmem_team_t team = SHMEM_TEAM_WORLD, other;
    bool refuses = me == pes - 1;
    CHECK(shmem_team_split_strided(SHMEM_TEAM_WORLD, 0, 1, refuses ? 0 : 1, NULL, 0, &team) != 0);
    CHECK(shmem_team_split_2d(SHMEM_TEAM_WORLD, !refuses, NULL, 0, &team, NULL, 0, &other) != 0);
    CHECK(team == SHMEM_TEAM_INVALID && other == SHMEM_TEAM_INVALID);
    struct members all = {0, 1, pes};
    check_members(team = team_of(all), all);
    shmem_team_destroy(team);
}

static void check_shared(void)
{
    static int one = 1, count;
    int own = shmem_team_my_pe(SHMEM_TEAM_SHARED);
    CHECK(shmem_team_translate_pe(SHMEM_TEAM_SHARED, own, SHMEM_TEAM_WORLD) == me);
    CHECK(shmem_int_sum_reduce(SHMEM_TEAM_SHARED, &count, &one, 1) == 0);
    CHECK(count == shmem_team_n_pes(SHMEM_TEAM_SHARED));
}

static void check_exhaustion(void)
{
    struct members all = {0, 1, pes};
    shmem_team_t teams[MOST_TEAMS], extra = SHMEM_TEAM_WORLD, other = SHMEM_TEAM_WORLD;
    FOR(i, MOST_TEAMS)
        teams[i] = team_of(all);
    CHECK(shmem_team_split_strided(SHMEM_TEAM_WORLD, 0, 1, pes, NULL, 0, &extra) != 0);
    CHECK(extra == SHMEM_TEAM_INVALID);
    /* Ranks outside the team that could not be made hear of it too. */
    CHECK(shmem_team_split_strided(SHMEM_TEAM_WORLD, 0, 1, 1, NULL, 0, &extra) != 0);

    /* A grid needs two places, and gives back the one that it got. */
    shmem_team_destroy(teams[7]);
    CHECK(shmem_team_split_2d(SHMEM_TEAM_WORLD, 1, NULL, 0, &extra, NULL, 0, &other) != 0);
    CHECK(extra == SHMEM_TEAM_INVALID && other == SHMEM_TEAM_INVALID);
    teams[7] = team_of(all);
    FOR(i, MOST_TEAMS) {
        check_members(teams[i], all);
        shmem_team_destroy(teams[i]);
    }
}

void check_teams(void)
{
    check_members(SHMEM_TEAM_WORLD, (struct members){0, 1, pes});
    check_shared();
    check_every_triplet();
    check_refusals();
    check_lone_refusal();
    for (int range = 1; range <= pes + 1; range++)
        check_grid(range);
    check_nested();
    check_exhaustion();
}
