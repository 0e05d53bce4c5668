/* The ring of ring.h, by messages of the C API. */
#define _GNU_SOURCE
#include <standpipe.h>
#include <string.h>

#include "ring.h"

static sp_context *cx;
static sp_info job;
static long token;

static void check(sp_status status)
{
    if (status != SP_OK)
        errx(1, "a call failed with status %d", (int)status);
}

static void arrive(sp_token *reply_to, const sp_arrival *arrival, void *user)
{
    memcpy(&token, arrival->message.payload, sizeof token);
}

static bool differs(void *last)
{
    return token != *(long *)last;
}

static void pass_on(long lap)
{
    sp_message message = {.number = 1, .payload = &lap, .len = sizeof lap};
    check(sp_send(cx, (sp_endpoint){(job.rank + 1) % job.ranks, 0}, &message));
}

static long take(long last)
{
    check(sp_wait_until(cx, differs, &last));
    return token;
}

int main(void)
{
    sp_client *client;
    check(sp_init(NULL, &client));
    check(sp_client_info(client, &job));
    check(sp_on(client, 1, SP_PLAIN, arrive, NULL));
    check(sp_open(client, 0, &cx));
    run_ring(job.rank);
    check(sp_finish(cx));
    return sp_close(client);
}
