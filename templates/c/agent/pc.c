// A PC in the board's place: the window is the file that the argument names, and both sides poll.
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "board.h"
#include "messages.h"

static void nap(void *user, uint64_t nanoseconds) {
    (void)user, (void)nanoseconds;
    usleep(200);
}

void board_halt(void) { exit(1); }

int main(int count, char **arguments) {
    if (count != 2) {
        fprintf(stderr, "agent: the argument is the window's file\n");
        return 1;
    }
    int file = open(arguments[1], O_RDWR);
    void *window = file < 0 ? MAP_FAILED : mmap(NULL, WINDOW_BYTES, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    if (window == MAP_FAILED) {
        perror(arguments[1]);
        return 1;
    }
    run_agent(window, (sp_agent_hooks){.sleep = nap});
    fprintf(stderr, "agent: the window's sizes were refused\n");
    return 1;
}
