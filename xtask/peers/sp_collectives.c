/*
 * The cells of `collectives.h`, by Standpipe's C API.
 *
 * Usage: sp_collectives [-w] [CELL...]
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
    return pattern == REDUCE || pattern == ALL_REDUCE ? IN_PLACE : PLAIN;
}

/* Receivers learn the lengths from the call, and only know how much room they have. */
static void run_uneven(const struct call *call)
{
    size_t sent[RANKS] = {0}, received[RANKS], room = RANKS * (call->count + 1) * sizeof(double);
    for (int at = 0; at < call->inputs; at++)
        sent[at] = call->input[at].count * sizeof(double);
    double *from = call->from, *into = call->into;
    switch (call->pattern) {
    case GATHER:
        return check(sp_gather_uneven(cx, NULL, call->root, from, sent[0], into, room, received));
    case SCATTER:
        return check(sp_scatter_uneven(cx, NULL, call->root, from, sent, into, room, received));
    case ALL_GATHER:
        return check(sp_all_gather_uneven(cx, NULL, from, sent[0], into, room, received));
    default:
        return check(sp_all_to_all_uneven(cx, NULL, from, sent, into, room, received));
    }
}

static void run(const struct call *call)
{
    size_t count = call->count, bytes = count * sizeof(double), all = RANKS * bytes;
    double *from = call->from, *into = call->into;
    if (call->form == UNEVEN)
        return run_uneven(call);
    switch (call->pattern) {
    case BARRIER:
        return check(sp_barrier(cx, NULL));
    case BROADCAST:
        return check(sp_broadcast(cx, NULL, call->root, into, bytes));
    case GATHER:
        return check(sp_gather(cx, NULL, call->root, from, bytes, into, all));
    case SCATTER:
        return check(sp_scatter(cx, NULL, call->root, from, all, into, bytes));
    case ALL_GATHER:
        return check(call->form == IN_PLACE ? sp_all_gather(cx, NULL, into, all)
                                            : sp_all_gather_into(cx, NULL, from, bytes, into, all));
    case ALL_TO_ALL:
        return check(call->form == IN_PLACE ? sp_all_to_all(cx, NULL, into, all)
                                            : sp_all_to_all_into(cx, NULL, from, into, all));
    case REDUCE:
        return check(sp_reduce(cx, NULL, call->root, &SUM, into, count));
    case ALL_REDUCE:
        return check(sp_all_reduce(cx, NULL, &SUM, into, count));
    case SCAN:
        return check(sp_scan(cx, NULL, &SUM, from, into, count));
    case EXCLUSIVE_SCAN:
        return check(sp_exclusive_scan(cx, NULL, &SUM, from, into, count));
    case REDUCE_SCATTER:
        return check(sp_reduce_scatter(cx, NULL, &SUM, from, RANKS * count, into, count));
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
