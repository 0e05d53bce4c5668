/* What the definitions in routines.in share. */
#include <string.h>

#define SHMEM_NO_INLINE
#include "pshmem.h"
#include "runtime.h"

#define CLASS_OF_CHAR ((char)-1 < 0 ? CLASS_SIGNED : CLASS_UNSIGNED)

#define CALL (&call)
#define GIVEN(pointer) ((__typeof__(pointer))given(CALL, pointer))

/* An element of up to eight bytes travels as the low bytes of a word. */
#define BITS(value) bits_of(&(value), sizeof(value))
#define VALUE(T, word) ((union { uint64_t bits; T value; }){word}.value)
#define FETCH(T, ctx, address, value, cond) VALUE(T, sp_shmem_fetch(CALL, ctx, address, (Operands){value, cond}, pe))
#define START_FETCH(ctx, address, value, cond) sp_shmem_start_fetch(CALL, ctx, fetch, address, (Operands){value, cond}, pe)

#define ONE(ivar, cmp, waits) ((Watch){(const void *)(ivar), 1, NULL, cmp, &cmp_value, false, waits})
#define EACH(waits) ((Watch){ivars, nelems, status, cmp, &cmp_value, false, waits})
#define VECTOR(waits) ((Watch){ivars, nelems, status, cmp, cmp_values, true, waits})

#define TEAM(handle) (&(Members){.team = handle})
#define ACTIVE_SET (&(Members){NULL, true, PE_start, logPE_stride, PE_size, pSync})

#define COMBINE_and(first, second) ((first) & (second))
#define COMBINE_or(first, second) ((first) | (second))
#define COMBINE_xor(first, second) ((first) ^ (second))
#define COMBINE_max(first, second) ((second) > (first) ? (second) : (first))
#define COMBINE_min(first, second) ((second) < (first) ? (second) : (first))
#define COMBINE_sum(first, second) ((first) + (second))
#define COMBINE_prod(first, second) ((first) * (second))

struct shmem_view_ shmem_view_1_;

void shmem_wake_(int pe, size_t offset, size_t len) {
    sp_shmem_wake(pe, offset, len);
}

/* A routine that programs have inline: what its name leads to, what its profiling name does, and
 * the tool's function if the program was linked with --wrap. */
struct names {
    void *plain, *profiling, *wrapper;
};

extern const struct names inline_routines[];

/* A tool that has replaced any of them gets every call, as the view then stays closed. */
static void init(const Call *call, int level) {
    const volatile struct names *each = inline_routines;
    while (each->plain && each->plain == each->profiling && !each->wrapper) each++;
    sp_shmem_init(call, level, each->plain ? NULL : &shmem_view_1_);
}

static inline void *given(const Call *call, const void *pointer) {
    if (!pointer) sp_shmem_refuse_null(call);
    return (void *)pointer;
}

static inline uint64_t bits_of(const void *value, size_t size) {
    uint64_t bits = 0;
    memcpy(&bits, value, size);
    return bits;
}

static inline bool is_pe(const Call *call, int pe) {
    return sp_shmem_n_pes(call) > pe && pe >= 0;
}

static inline int split(const Call *call, shmem_team_t parent, int colour, int key,
                        const shmem_team_config_t *config, long mask, shmem_team_t *team) {
    int contexts = config && (mask & SHMEM_TEAM_NUM_CONTEXTS) ? config->num_contexts : 0;
    Team made;
    bool has_room = sp_shmem_team_split(call, parent, colour, key, contexts, &made);
    *team = (shmem_team_t)made;
    return has_room ? 0 : -1;
}

static inline int make_context(const Call *call, shmem_team_t team, shmem_ctx_t *ctx) {
    given(call, ctx);
    *ctx = (shmem_ctx_t)sp_shmem_context(call, team);
    return *ctx ? 0 : -1;
}
