/* What the collectives leave in each cell, on teams and on active sets alike. */
#pragma once

#include <complex.h>

#include "interface.h"

enum { EACH = 3, DEST_STRIDE = 2, SOURCE_STRIDE = 3, CELLS = MOST_PES * EACH * SOURCE_STRIDE };
enum { BROADCAST, COLLECT, FCOLLECT, ALLTOALL, ALLTOALLS, MOVES };

/* What a member gives to a collect. One of them gives nothing. */
static inline int collected_from(int index)
{
    return (index + 2) % 3;
}

/* The last member is the root of the broadcast. */
static inline int after_move(int move, struct members members, int cell)
{
    int own = index_of(members, me), from = 0, at = cell;
    switch (move) {
    case BROADCAST:
        return cell < EACH ? sample(member(members, members.size - 1), cell) : UNTOUCHED;
    case COLLECT:
        while (at >= collected_from(from))
            at -= collected_from(from++);
        break;
    case FCOLLECT:
        from = cell / EACH, at = cell % EACH;
        break;
    case ALLTOALL:
        from = cell / EACH, at = own * EACH + cell % EACH;
        break;
    case ALLTOALLS:
        if (cell % DEST_STRIDE)
            return UNTOUCHED;
        from = cell / DEST_STRIDE / EACH;
        at = (own * EACH + cell / DEST_STRIDE % EACH) * SOURCE_STRIDE;
    }
    return from < members.size ? sample(member(members, from), at) : UNTOUCHED;
}

/* Each collective has its own destination, so they can follow each other with no sync. */
#define PREPARE_MOVES(T) \
    T *source = area, (*dest)[CELLS] = (T(*)[CELLS])(source + CELLS); \
    FOR(i, CELLS) { \
        source[i] = (T)sample(me, i); \
        FOR(move, MOVES) \
            dest[move][i] = (T)UNTOUCHED; \
    }

#define COMBINE_and(a, b) ((a) & (b))
#define COMBINE_or(a, b) ((a) | (b))
#define COMBINE_xor(a, b) ((a) ^ (b))
#define COMBINE_max(a, b) ((a) > (b) ? (a) : (b))
#define COMBINE_min(a, b) ((a) < (b) ? (a) : (b))
#define COMBINE_sum(a, b) ((a) + (b))
/* Two of `unsigned short` would overflow `int`. */
#define COMBINE_prod(a, b) (1ull * (a) * (b))

enum { OPERANDS = 6 };

/* Of both signs, and small enough for an exact product. */
static inline int operand(int pe, int index)
{
    return (int[]){1, -2, 3, -1, 2, -3, 1}[(pe + index) % 7];
}

/* With a fraction, if the type has any. */
#define NUMBER(T, pe, i) ((T)((T)operand(pe, i) + (T)0.5))
#define COMPLEX(T, pe, i) ((T)(operand(pe, i) + operand(pe, i + 1) * _Complex_I))

/* The statement `reduce` reduces `source` to `dest`, and `sync` waits for the members. */
#define CHECK_REDUCTION(T, OPERAND, op, reduce, sync) \
    FOR(is_in_place, 2) { \
        T *source = area, *dest = is_in_place ? source : source + OPERANDS; \
        dest[OPERANDS] = 42; \
        FOR(i, OPERANDS) \
            source[i] = OPERAND(T, me, i); \
        sync; \
        reduce; \
        FOR(i, OPERANDS) { \
            T expected = OPERAND(T, member(members, 0), i); \
            for (int from = 1; from < members.size; from++) \
                expected = COMBINE_##op(expected, OPERAND(T, member(members, from), i)); \
            CHECK(dest[i] == expected); \
        } \
        CHECK(dest[OPERANDS] == 42); \
    }
