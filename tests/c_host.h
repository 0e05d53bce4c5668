// What the C hosts that run in the Linux guest share. A check that fails ends the program.
#include <standpipe.h>
#include <stdio.h>
#include <stdlib.h>

static sp_client *client;
static sp_context *cx;

static void check(bool holds, const char *text, int line) {
    if (holds) return;
    char own[300] = "", others[300] = "";
    if (cx) sp_last_error(cx, own, sizeof own);
    sp_last_error(NULL, others, sizeof others);
    fprintf(stderr, "host.c:%d: %s (%s; %s)\n", line, text, own, others);
    exit(1);
}
#define CHECK(...) check((__VA_ARGS__), #__VA_ARGS__, __LINE__)
#define OK(...) CHECK((__VA_ARGS__) == SP_OK)
