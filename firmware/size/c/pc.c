// A PC in the board's place: the window is the file that the argument names, and both sides poll.
#define _POSIX_C_SOURCE 200809L
#include <fcntl.h>
#include <stdio.h>
#include <sys/mman.h>
#include <time.h>

#include "board.h"

void board_start_ticks(void) {}

void board_ring(void *user) { (void)user; }

void board_sleep(void *user, uint64_t nanoseconds) {
    (void)user, (void)nanoseconds;
    nanosleep(&(struct timespec){.tv_nsec = 200000}, NULL);
}

uint64_t board_now(void *user) {
    (void)user;
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (uint64_t)now.tv_sec * 1000000000 + (uint64_t)now.tv_nsec;
}

void board_clean(void *user, const void *start, size_t len) { (void)user, (void)start, (void)len; }

void board_invalidate(void *user, const void *start, size_t len) { (void)user, (void)start, (void)len; }

int main(int count, char **arguments) {
    if (count != 2) return fprintf(stderr, "the argument is the window's file\n"), 2;
    int file = open(arguments[1], O_RDWR);
    void *window = file < 0 ? MAP_FAILED : mmap(NULL, BOARD_WINDOW_BYTES, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    if (window == MAP_FAILED) return perror(arguments[1]), 1;
    run(window);
    return 1;
}
