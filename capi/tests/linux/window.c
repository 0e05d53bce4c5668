// A host and an agent that are both Linux processes, with a file between them.
#define _POSIX_C_SOURCE 200809L
#include <fcntl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "checks.h"

void check_window(const char *path) {
    sp_window_file window = {.path = path, .len = 1 << 20};
    FAILS(SP_SYSTEM, sp_init_window(NULL, &window, &client));
    CHECK(last_error_has(NULL, path));
    FAILS(SP_NULL, sp_init_window(NULL, NULL, &client));
    FAILS(SP_NULL, sp_init_window(NULL, &(sp_window_file){0}, &client));
    FAILS(SP_INVALID, sp_init(&(sp_config){.limits.medium = 1000}, &client));

    int file = open(path, O_CREAT | O_EXCL | O_RDWR, 0600);
    CHECK(file >= 0 && ftruncate(file, (off_t)window.len) == 0);
    pid_t agent = fork();
    CHECK(agent >= 0);
    window.as_agent = agent == 0;
    sp_config small = {.limits = {.medium = 512, .ring_slots = 8}};
    OK(sp_init_window(window.as_agent ? &small : NULL, &window, &client));

    sp_info info;
    OK(sp_client_info(client, &info));
    CHECK(info.rank == (window.as_agent ? SP_AGENT : SP_HOST) && info.limits.medium == 512);
    rank = info.rank, ranks = info.ranks, left = right = 1 - rank;
    OK(sp_open(client, 0, &cx));
    OK(sp_link_status(client));
    FAILS(SP_INVALID, sp_reap(client));
    check_atomics();
    OK(sp_finish(cx));
    OK(sp_close(client));
    int status;
    if (window.as_agent) return;
    CHECK(waitpid(agent, &status, 0) == agent && status == 0);
    check_io_addresses(path);
}
