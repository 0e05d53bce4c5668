// What the agent and its board need of each other. `mps2.c` is a Cortex-M3, and `pc.c` a Linux process.
#pragma once
#include <standpipe.h>

// The agent's. The board runs it with the doorbell enabled, and it returns only if it cannot start.
void run_agent(void *window, sp_agent_hooks hooks);
// The agent's too. It records why it cannot go on, tells the host, and halts.
_Noreturn void crash(const char *why, const sp_register *registers, size_t count);

_Noreturn void board_halt(void);
