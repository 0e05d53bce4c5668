/*
 * Times collectives of doubles on two ranks, and checks their results. The program that includes it
 * supplies the calls of one library.
 *
 * A cell is a kind and the bytes in a block, such as `all-gather-1KiB`. Each argument names a cell, a
 * kind or a size, and without any, all cells are timed. With `-w` before them, each timed call writes
 * all of its input anew, and not only the ends of each block.
 */
#pragma once

#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

#include "measure.h"

#define RANKS 2
#define PAGE 4096
#define CELL_NS 10e6
#define WARM_UP_BYTES (8 << 20)
/* Up to this size MPI's senders leave without waiting, so the root takes turns. */
#define SMALL 1024
#define LENGTH(array) (sizeof(array) / sizeof *(array))

enum pattern {
    BARRIER,
    BROADCAST,
    GATHER,
    SCATTER,
    ALL_GATHER,
    ALL_TO_ALL,
    /* From here on, reductions. */
    REDUCE,
    ALL_REDUCE,
    SCAN,
    EXCLUSIVE_SCAN,
    REDUCE_SCATTER,
};

enum form { PLAIN, IN_PLACE, UNEVEN };

static const struct kind {
    const char *name;
    enum pattern pattern;
    enum form form;
} KINDS[] = {
    {"barrier", BARRIER, PLAIN},
    {"broadcast", BROADCAST, IN_PLACE},
    {"reduce", REDUCE, PLAIN},
    {"all-reduce", ALL_REDUCE, PLAIN},
    {"gather", GATHER, PLAIN},
    {"scatter", SCATTER, PLAIN},
    {"all-gather", ALL_GATHER, PLAIN},
    {"all-to-all", ALL_TO_ALL, PLAIN},
    {"in-place-all-gather", ALL_GATHER, IN_PLACE},
    {"in-place-all-to-all", ALL_TO_ALL, IN_PLACE},
    {"scan", SCAN, PLAIN},
    {"exclusive-scan", EXCLUSIVE_SCAN, PLAIN},
    {"reduce-scatter", REDUCE_SCATTER, PLAIN},
    {"uneven-gather", GATHER, UNEVEN},
    {"uneven-scatter", SCATTER, UNEVEN},
    {"uneven-all-gather", ALL_GATHER, UNEVEN},
    {"uneven-all-to-all", ALL_TO_ALL, UNEVEN},
};

static const struct size {
    const char *name;
    size_t bytes;
} SIZES[] = {
    {"8B", 8}, {"1KiB", 1 << 10}, {"16KiB", 16 << 10}, {"256KiB", 256 << 10}, {"4MiB", 4 << 20},
};

/* Element `i` is `first + i * slope`, and `slope` more at each step. */
struct block {
    double *data;
    size_t count;
    double first, slope;
};

/* One rank's part in a collective. Its blocks are packed, and counts are of doubles. */
struct call {
    enum pattern pattern;
    enum form form;
    int root;
    /* In a block. In an uneven form, rank 1's blocks have one more. */
    size_t count;
    /* The same buffer, in place. */
    double *from, *into;
    int inputs, outputs;
    struct block input[RANKS], output[RANKS];
};

static int rank;
static double *buffers[2];
static bool rewrites;

/* The library's side. */
static enum form form_of_reduction(enum pattern pattern);
static void run(const struct call *call);
static void share_from_rank_0(double *value);

/* The sum of the blocks that the ranks from `low` up to `high` have for the rank `to`. */
static struct block sum_of(int low, int high, int to, double *data, size_t count)
{
    struct block sum = {data, count, 0, high - low};
    for (int from = low; from < high; from++)
        sum.first += 1e9 * (1 + from) + 1e10 * to;
    return sum;
}

static struct call plan(const struct kind *kind, size_t count, int root)
{
    enum pattern pattern = kind->pattern;
    enum form form = pattern >= REDUCE ? form_of_reduction(pattern) : kind->form;
    struct call call = {pattern, form, root, count, buffers[0], buffers[form != IN_PLACE]};
    size_t extra = form == UNEVEN, own = count + extra * rank;
#define GIVE(to, at, count) \
    (call.input[call.inputs++] = sum_of(rank, rank + 1, to, call.from + (at), count))
#define EXPECT(low, high, to, at, count) \
    (call.output[call.outputs++] = sum_of(low, high, to, call.into + (at), count))
    switch (pattern) {
    case BARRIER:
        break;
    case BROADCAST:
        if (rank == root)
            GIVE(0, 0, count);
        EXPECT(root, root + 1, 0, 0, count);
        break;
    case GATHER:
    case ALL_GATHER:
        GIVE(0, form == IN_PLACE ? rank * count : 0, own);
        for (int from = 0; from < RANKS && (pattern == ALL_GATHER || rank == root); from++)
            EXPECT(from, from + 1, 0, from * count, count + extra * from);
        break;
    case SCATTER:
        for (int to = 0; to < RANKS && rank == root; to++)
            GIVE(to, to * count, count + extra * to);
        EXPECT(root, root + 1, rank, 0, own);
        break;
    case ALL_TO_ALL:
        for (int other = 0; other < RANKS; other++) {
            GIVE(other, other * own, own);
            EXPECT(other, other + 1, rank, other * count, count + extra * other);
        }
        break;
    case REDUCE:
    case ALL_REDUCE:
        GIVE(0, 0, count);
        if (pattern == ALL_REDUCE || rank == root)
            EXPECT(0, RANKS, 0, 0, count);
        break;
    case SCAN:
    case EXCLUSIVE_SCAN:
        GIVE(0, 0, count);
        if (pattern == SCAN || rank != 0)
            EXPECT(0, rank + (pattern == SCAN), 0, 0, count);
        break;
    case REDUCE_SCATTER:
        for (int to = 0; to < RANKS; to++)
            GIVE(to, to * count, count);
        EXPECT(0, RANKS, rank, 0, count);
        break;
    }
    return call;
}

static inline double element(const struct block *block, size_t index, int64_t step)
{
    return block->first + ((int64_t)index + step) * block->slope;
}

static inline void fill(const struct block *block, int64_t step)
{
    struct block it = *block;
    double first = element(&it, 0, step);
    for (int i = 0; i < (int)it.count; i++)
        it.data[i] = first + i * it.slope;
}

/* Writes and checks all elements, or only the two ends of each block. */
static inline void run_checked(const struct call *call, int64_t step, bool is_whole)
{
    for (const struct block *it = call->input; it < call->input + call->inputs; it++) {
        if (is_whole || rewrites)
            fill(it, step);
        it->data[0] = element(it, 0, step);
        it->data[it->count - 1] = element(it, it->count - 1, step);
    }
    run(call);
    for (const struct block *it = call->output; it < call->output + call->outputs; it++)
        for (size_t i = 0; i < it->count; i += is_whole || it->count == 1 ? 1 : it->count - 1)
            if (it->data[i] != element(it, i, step))
                errx(1, "rank %d got a wrong element %zu of %zu", rank, i, it->count);
}

/* Calls alternate between the two. Both ranks get rank 0's time, and so derive the same next count. */
static double time_pairs(const struct call calls[2], int64_t pairs)
{
    double start = now_ns();
    for (int64_t step = 0; step < 2 * pairs; step++)
        run_checked(&calls[step & 1], step, false);
    run(&(struct call){.pattern = BARRIER});
    double elapsed = now_ns() - start;
    share_from_rank_0(&elapsed);
    return elapsed;
}

static void time_cell(const char *name, const struct kind *kind, size_t bytes)
{
    size_t count = bytes / sizeof(double);
    struct call calls[2] = {plan(kind, count, 0), plan(kind, count, bytes <= SMALL)};
    run_checked(&calls[0], 1, true);
    run_checked(&calls[1], 2, true);
    /* Libraries turn to their quick ways after a few calls, and touch their rings' pages in the first lap. */
    time_pairs(calls, bytes <= SMALL ? 32 : 2 + WARM_UP_BYTES / 2 / bytes);
    int64_t pairs = 1;
    double elapsed;
    while ((elapsed = time_pairs(calls, pairs)) < CELL_NS / 8)
        pairs *= 2;
    pairs = pairs * (CELL_NS / elapsed) + 1;
    elapsed = time_pairs(calls, pairs);
    run_checked(&calls[0], 3, true);
    if (rank == 0)
        report(name, bytes, elapsed / (2 * pairs));
}

static void time_cells(int filters, char **filter)
{
    rewrites = filters > 0 && strcmp(*filter, "-w") == 0;
    filters -= rewrites, filter += rewrites;
    pin_to_allowed_core(rank);
    for (size_t i = 0; i < LENGTH(buffers); i++)
        if (!(buffers[i] = aligned_alloc(PAGE, RANKS * SIZES[LENGTH(SIZES) - 1].bytes + PAGE)))
            err(1, "aligned_alloc");
    int timed = 0;
    for (const struct kind *kind = KINDS; kind < KINDS + LENGTH(KINDS); kind++) {
        bool has_data = kind->pattern != BARRIER;
        for (const struct size *size = SIZES; size < SIZES + (has_data ? LENGTH(SIZES) : 1); size++) {
            char name[64];
            snprintf(name, sizeof name, has_data ? "%s-%s" : "%s", kind->name, size->name);
            bool is_named = filters == 0;
            for (char **it = filter; it < filter + filters; it++)
                is_named |= !strcmp(*it, name) || !strcmp(*it, kind->name) || !strcmp(*it, size->name);
            if (is_named)
                time_cell(name, kind, has_data ? size->bytes : 0);
            timed += is_named;
        }
    }
    if (timed == 0)
        errx(2, "the arguments name no cell");
}
