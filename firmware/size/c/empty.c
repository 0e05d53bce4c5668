// Start-up code and the doorbell, which the other images are measured over.
#include "board.h"

void run(void *window) {
    for (;;) {
        board_sleep(window, 0);
        board_ring(window);
    }
}
