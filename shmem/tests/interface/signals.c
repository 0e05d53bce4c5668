/* A signal follows its data, and additions to it are atomic. */
#include "interface.h"

enum { WORDS = 20000, ROUNDS = 12, ADDITIONS = 200 };

struct mailbox {
    uint64_t signal, receipt;
    long data[WORDS];
};

static void check_data_comes_first(struct mailbox *box)
{
    static long own[WORDS];
    uint64_t *signal = &box->signal;
    for (uint64_t round = 1; round <= ROUNDS; round++) {
        int words = round % 3 ? WORDS : 2;
        FOR(i, words)
            own[i] = round * pes + me;
        if (round % 2)
            shmem_long_put_signal(box->data, own, words, signal, round, SHMEM_SIGNAL_SET, next);
        else
            shmem_long_put_signal_nbi(box->data, own, words, signal, 1, SHMEM_SIGNAL_ADD, next);
        CHECK(shmem_signal_wait_until(signal, SHMEM_CMP_GT, round - 1) == round);
        FOR(i, words)
            CHECK(box->data[words - 1 - i] == (long)round * pes + previous);
        shmem_uint64_atomic_inc(&box->receipt, previous);
        shmem_uint64_wait_until(&box->receipt, SHMEM_CMP_EQ, round);
        shmem_quiet();
    }
}

static void check_additions(struct mailbox *box)
{
    const uint64_t step = ((uint64_t)1 << 40) + 1;
    FOR(i, ADDITIONS)
        shmem_int_put_signal((int *)box->data + me, &me, 1, &box->signal, step, SHMEM_SIGNAL_ADD,
                             0);
    if (me == 0) {
        while (shmem_signal_fetch(&box->signal) != step * ADDITIONS * pes) {}
        FOR(pe, pes)
            CHECK(((int *)box->data)[pe] == pe);
    }
}

void check_signals(void)
{
    void (*const checks[])(struct mailbox *) = {check_data_comes_first, check_additions};
    FOR(i, COUNT(checks)) {
        memset(area, 0, sizeof(struct mailbox));
        shmem_barrier_all();
        checks[i](area);
        shmem_barrier_all();
    }
}
