// What the groups of checks share. Every rank runs each group, in the same order.
#ifndef CHECKS_H
#define CHECKS_H

#include <standpipe.h>
#include <string.h>

enum { SQUARE, RESULT, LANDING, PIECES, RELAY, RELAYED, REENTER, BACKGROUND, BOUNCE, BOUNCED, UNHANDLED, HANDLERS };

extern sp_client *client;
// Context 0, and one that only the checks of contexts use.
extern sp_context *cx, *spare;
extern size_t rank, ranks, left, right;

void check(bool holds, const char *text, const char *file, int line);
void expect(sp_status got, sp_status wanted, const char *file, int line);
#define CHECK(...) check((__VA_ARGS__), #__VA_ARGS__, __FILE__, __LINE__)
#define FAILS(status, ...) expect((__VA_ARGS__), status, __FILE__, __LINE__)
#define OK(...) FAILS(SP_OK, __VA_ARGS__)

bool last_error_has(sp_context *context, const char *words);
// Takes a pointer to a `bool`.
bool is_set(void *flag);
// Gives the right neighbour's pointer.
sp_remote exchange(sp_remote own);

void register_handlers(void);
void configure_pins(sp_config *config);
void check_messages(void);
void check_transfers(void);
void check_atomics(void);
void check_collectives(void);
// Takes this rank's place in the team, and its size.
void check_blocks(const sp_team *team, size_t place, size_t size);
void check_refused_blocks(void);
// Takes whether transfers within a host are copies.
void check_inline(bool is_mapped);
void check_inline_in_crowd(void);
void check_threads(void);
void check_progress(void);
void check_pins(void);
void check_window(const char *path);
void check_io_addresses(const char *path);
void check_agent(const char *path);
void check_observing(const char *path);
void check_packets(const char *path);
void check_sizes(void);

#endif
