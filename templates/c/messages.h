// What the host and the agent agree on.
#pragma once
#include <stdint.h>

// The size of the memory that both reach.
enum { WINDOW_BYTES = 64 << 10 };

enum {
    DIVIDE,   // the host's request, with a `division`
    QUOTIENT, // the agent's reply, with a `uint32_t`
};

typedef struct {
    uint32_t dividend;
    uint32_t divisor;
} division;
