/*
 * The cells of `collectives.h`, by Standpipe's C API.
 *
 * Usage: sp_collectives [CELL...]
 */
#define _GNU_SOURCE
#include <standpipe.h>

#include "collectives.h"

static const sp_operator SUM = {.number = SP_F64, .op = SP_ADD};

static sp_context *cx;

static void check(sp_status status)
{
    if (status != SP_OK) {
        char why[200];
        sp_last_error(cx, why, sizeof why);
        errx(1, "%s", why);
    }
}

static enum form form_of_reduction(enum pattern pattern)
{
    (void)pattern;
    return IN_PLACE;
}

static void run(const struct call *call)
{
    size_t count = call->count, bytes = count * sizeof(double);
    if (call->pattern != BARRIER && call->form != IN_PLACE)
        errx(2, "the C API has no such collective");
    switch (call->pattern) {
    case BARRIER:
        return check(sp_barrier(cx, NULL));
    case BROADCAST:
        return check(sp_broadcast(cx, NULL, call->root, call->into, bytes));
    case ALL_GATHER:
        return check(sp_all_gather(cx, NULL, call->into, RANKS * bytes));
    case ALL_TO_ALL:
        return check(sp_all_to_all(cx, NULL, call->into, RANKS * bytes));
    case REDUCE:
        return check(sp_reduce(cx, NULL, call->root, &SUM, call->into, count));
    case ALL_REDUCE:
        return check(sp_all_reduce(cx, NULL, &SUM, call->into, count));
    default:
        errx(2, "the C API has no such collective");
    }
}

static void share_from_rank_0(double *value)
{
    check(sp_broadcast(cx, NULL, 0, value, sizeof *value));
}

int main(int argc, char **argv)
{
    sp_client *client;
    sp_info job;
    check(sp_init(NULL, &client));
    check(sp_client_info(client, &job));
    check(sp_open(client, 0, &cx));
    rank = job.rank;
    time_cells(argc - 1, argv + 1);
    check(sp_finish(cx));
    return sp_close(client);
}
