// What the C images need of a board. `mps2.c` is a Cortex-M3's, and `pc.c` is a Linux process's.
#include <stddef.h>
#include <stdint.h>

enum { BOARD_WINDOW_BYTES = 1 << 20 };

// The image's own. The board calls it with the doorbell enabled.
void run(void *window);

// Has a timer end `board_sleep` twice a second.
void board_start_ticks(void);

// These have the signatures of an agent's hooks.
void board_ring(void *user);
void board_sleep(void *user, uint64_t nanoseconds);
uint64_t board_now(void *user);
void board_clean(void *user, const void *start, size_t len);
void board_invalidate(void *user, const void *start, size_t len);
