// Teams, and each collective on them.
#include "checks.h"

// Digits, and ten to the power of their number. Joining them is associative, and not commutative.
typedef struct {
    uint64_t digits, scale;
} Numeral;

static void join(void *first, const void *second, void *calls) {
    Numeral *front = first;
    const Numeral *back = second;
    *front = (Numeral){front->digits * back->scale + back->digits, front->scale * back->scale};
    ++*(uint32_t *)calls;
}

static void check_built_in(const sp_team *team, size_t place, size_t size) {
    const sp_op ops[] = {SP_ADD, SP_MUL, SP_MIN, SP_MAX, SP_AND, SP_OR, SP_XOR};
    int32_t wanted[] = {0, 1, INT32_MAX, INT32_MIN, -1, 0, 0};
    for (size_t member = 0; member < size; member++) {
        int32_t x = 5 * (int32_t)member - 3;
        wanted[0] += x, wanted[1] *= x, wanted[4] &= x, wanted[5] |= x, wanted[6] ^= x;
        if (x < wanted[2]) wanted[2] = x;
        if (x > wanted[3]) wanted[3] = x;
    }
    for (size_t at = 0; at < sizeof ops / sizeof *ops; at++) {
        int32_t x = 5 * (int32_t)place - 3;
        OK(sp_all_reduce(cx, team, &(sp_operator){.number = SP_I32, .op = ops[at]}, &x, 1));
        CHECK(x == wanted[at]);
    }
    double halves[2] = {0.5, -1.5};
    OK(sp_reduce(cx, team, 0, &(sp_operator){.number = SP_F64, .op = SP_ADD}, halves, 2));
    CHECK(halves[0] == 0.5 * (place ? 1 : size) && halves[1] == -3 * halves[0]);
}

static void check_team(const sp_team *team, size_t place, size_t size) {
    OK(sp_barrier(cx, team));
    size_t value = place, blocks[size];
    OK(sp_broadcast(cx, team, size - 1, &value, sizeof value));
    CHECK(value == size - 1);
    for (size_t to = 0; to < size; to++) blocks[to] = 100 * place + to;
    OK(sp_all_to_all(cx, team, blocks, sizeof blocks));
    for (size_t from = 0; from < size; from++) CHECK(blocks[from] == 100 * from + place);
    OK(sp_all_gather(cx, team, blocks, sizeof blocks));
    for (size_t from = 0; from < size; from++) CHECK(blocks[from] == 101 * from);
    check_built_in(team, place, size);
    check_blocks(team, place, size);

    uint32_t calls = 0;
    Numeral all = {place + 1, 10};
    sp_operator joining = {.combine = join, .size = sizeof all, .user = &calls};
    OK(sp_all_reduce(cx, team, &joining, &all, 1));
    uint64_t digits = 0;
    for (size_t member = 0; member < size; member++) digits = 10 * digits + member + 1;
    CHECK(all.digits == digits);
    uint32_t total = calls;
    OK(sp_all_reduce(cx, team, &(sp_operator){.number = SP_U32, .op = SP_ADD}, &total, 1));
    CHECK(total >= size - 1);
}

// One member's call is refused. It fails on the others too, and the next collective is in step.
static void check_refusal(sp_status status, sp_status refusal) {
    FAILS(rank == ranks - 1 ? refusal : SP_MISMATCH, status);
    uint64_t sum = 1000;
    OK(sp_all_reduce(cx, NULL, &(sp_operator){.number = SP_U64, .op = SP_ADD}, &sum, 1));
    CHECK(sum == 1000 * ranks);
}

static void check_refusals(void) {
    bool is_odd = rank == ranks - 1;
    uint64_t words[ranks], *data = is_odd ? NULL : words;
    sp_operator sum = {.number = SP_U64, .op = SP_ADD}, odd = {.number = 99, .op = SP_ADD};
    memset(words, 0, sizeof words);
    check_refusal(sp_all_reduce(cx, NULL, &sum, data, 1), SP_NULL);
    check_refusal(sp_all_reduce(cx, NULL, is_odd ? &odd : &sum, words, 1), SP_INVALID);
    check_refusal(sp_all_reduce(cx, NULL, &sum, (char *)words + is_odd, 1), SP_INVALID);
    check_refusal(sp_reduce(cx, NULL, 0, is_odd ? NULL : &sum, words, 1), SP_NULL);
    check_refusal(sp_broadcast(cx, NULL, 0, data, 8), SP_NULL);
    check_refusal(sp_all_gather(cx, NULL, data, sizeof words), SP_NULL);
    check_refusal(sp_all_to_all(cx, NULL, data, sizeof words), SP_NULL);
    check_refusal(sp_alloc(cx, 8, is_odd ? NULL : &(sp_symmetric){0}), SP_NULL);
    check_refusal(sp_team_split(cx, NULL, 0, 0, is_odd ? NULL : &(sp_team){0}), SP_NULL);
    check_refusal(sp_team_create(cx, NULL, NULL, is_odd, &(sp_team){0}), SP_NULL);
    sp_op ops = is_odd ? 1 << 30 : SP_ADD;
    check_refusal(sp_domain_create(cx, NULL, SP_U64, ops, 0, &(sp_domain){0}), SP_INVALID);
}

void check_collectives(void) {
    check_team(NULL, rank, ranks);
    check_refusals();
    check_refused_blocks();

    sp_team team;
    size_t found, size = (ranks + 1 - rank % 2) / 2;
    OK(sp_team_split(cx, NULL, rank % 2, -(int32_t)rank, &team));
    CHECK(team.ranks == size && team.rank == size - 1 - rank / 2);
    OK(sp_team_to_job(cx, &team, team.rank, &found));
    CHECK(found == rank);
    check_team(&team, team.rank, team.ranks);
    OK(sp_team_free(cx, &team));
    FAILS(SP_INVALID, sp_barrier(cx, &team));

    OK(sp_team_create(cx, NULL, &(size_t){0}, rank == 0, &team));
    CHECK(team.ranks == (rank == 0));
    FAILS(rank == 0 ? SP_OK : SP_INVALID, sp_team_free(cx, &team));
    OK(sp_team_split(cx, NULL, SP_NO_COLOUR, 0, &team));
    CHECK(team.ranks == 0);

    float x[2] = {0};
    FAILS(SP_INVALID, sp_team_free(cx, NULL));
    FAILS(SP_INVALID, sp_barrier(spare, NULL));
    FAILS(SP_NULL, sp_broadcast(cx, NULL, 0, NULL, 1));
    FAILS(SP_INVALID, sp_broadcast(cx, NULL, ranks, x, 4));
    FAILS(SP_NULL, sp_all_reduce(cx, NULL, NULL, x, 1));
    FAILS(SP_INVALID, sp_all_reduce(cx, NULL, &(sp_operator){.number = SP_F32, .op = SP_OR}, x, 1));
    FAILS(SP_INVALID, sp_all_reduce(cx, NULL, &(sp_operator){.combine = join, .size = 7}, x, 1));
    sp_operator sum = {.number = SP_F32, .op = SP_ADD};
    FAILS(SP_INVALID, sp_all_reduce(cx, NULL, &sum, (char *)x + 1, 1));
    FAILS(ranks == 1 ? SP_OK : SP_MISMATCH, sp_all_reduce(cx, NULL, &sum, x, rank == 0 ? 2 : 1));
}
