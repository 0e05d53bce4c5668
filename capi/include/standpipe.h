/* Standpipe's C API. docs/c.md has the rules that all calls share.
 *
 * Generated from capi/src and capi/c by `cargo xtask capi --write-header`. Do not edit it. */

#ifndef STANDPIPE_H
#define STANDPIPE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __linux__
#define SP_LINUX
#else
#define SP_FIRMWARE
#endif

// Define this in each file that uses an `sp_agent`, for a smaller and quicker one. It has no cache
// maintenance, and does not watch its host's heartbeat.
#ifdef SP_COHERENT_AGENT
#define sp_agent_accept_all_kinds sp_coherent_agent_accept_all_kinds
#define sp_agent_attach_log sp_coherent_agent_attach_log
#define sp_agent_beat sp_coherent_agent_beat
#define sp_agent_fail sp_coherent_agent_fail
#define sp_agent_get sp_coherent_agent_get
#define sp_agent_last_error sp_coherent_agent_last_error
#define sp_agent_local sp_coherent_agent_local
#define sp_agent_offer sp_coherent_agent_offer
#define sp_agent_open sp_coherent_agent_open
#define sp_agent_put sp_coherent_agent_put
#define sp_agent_receive sp_coherent_agent_receive
#define sp_agent_refuse sp_coherent_agent_refuse
#define sp_agent_remote sp_coherent_agent_remote
#define sp_agent_reply sp_coherent_agent_reply
#define sp_agent_send sp_coherent_agent_send
#define sp_agent_send_stream sp_coherent_agent_send_stream
#define sp_agent_try_receive sp_coherent_agent_try_receive
#define sp_agent_try_send sp_coherent_agent_try_send
#define sp_agent_wait sp_coherent_agent_wait
#endif

// Sizes as constant expressions. The arguments are as in `sp_limits`, with each default spelled out:
// one context and team, 8 handlers and slots, a medium of 256, and otherwise zero.

// The `uint64_t` words of an `sp_agent_setup`'s `frame`.
#define SP_AGENT_FRAME_WORDS(medium) (((medium) + 128) / 8)

// The bytes of shared memory in a window without `maps_segments`. An `sp_agent` has one context.
#define SP_WINDOW_BYTES(contexts, ring_slots, ring_bytes, medium) \
  (256 + 2 * SP_LANES_BYTES_(contexts, ring_slots, ring_bytes, medium))

// Bytes that are enough for an `sp_window`'s storage: add up those that apply. This is for any window.
#define SP_MESSAGES_BYTES(contexts, ring_slots, ring_bytes, medium, handlers) \
  (SP_LANES_BYTES_(contexts, ring_slots, ring_bytes, medium) + (2 + SP_WORD_ / 8) * (contexts) * (medium) + \
   SP_WORD_ * (340 + (contexts) * (380 + 220 * (contexts)) + 3 * (handlers) * ((contexts) + 1)))

// For any protocol beside messages. It is all that `sp_protocol_transfers` takes.
#define SP_TRANSFERS_BYTES(contexts, descriptors, exposures, segment) \
  ((segment) + SP_WORD_ * (150 + 230 * (contexts) + (descriptors) * (89 + 6 * (contexts)) + 24 * (exposures)))

// With that, for any or all of the other protocols.
#define SP_OTHERS_BYTES(contexts, medium, descriptors, allocations, teams, scratch) \
  ((size_t)(descriptors) * (medium) + (size_t)(teams) * ((medium) + (scratch)) + \
   SP_WORD_ * (110 + 575 * (contexts) + 300 * (descriptors) + 14 * (allocations) + 330 * (teams)))

// For a pinner, whose budget has this many regions and pages over its three amounts.
#define SP_PINNER_BYTES(contexts, medium, descriptors, regions, pages) \
  ((size_t)(contexts) * (medium) + SP_WORD_ * (165 + (contexts) * (196 + 16 * (contexts) + 30 * (descriptors)) + \
                                               (regions) * (50 + 14 * (contexts)) + 18 * (pages)))

// The parts of those. A 64-bit system also pads more, to keep its cores' data apart.
#define SP_WORD_ ((size_t)(sizeof(void *) == 4 ? 4 : 12))
#define SP_LANES_BYTES_(contexts, ring_slots, ring_bytes, medium) \
  ((size_t)(contexts) * (contexts) * \
   (384 + 128 * (ring_slots) + 2 * ((ring_bytes) > 4 * (medium) ? (ring_bytes) : 4 * (medium))))

// The first word of a domain that has been made, for the inline calls.
#define SP_DOMAIN_MARK_ 7593470771912011891

// The ranks of a window's two sides.
#define SP_HOST 0

#define SP_AGENT 1

// A timeout or a sleep without an end.
#define SP_FOREVER 18446744073709551615ull

// What a pinner's hook returns when its device is full. The cache then evicts, and asks again.
#define SP_PINNER_FULL -1

// The most dimensions of a layout, beside its pieces' own length.
#define SP_MAX_DIMENSIONS 7

// The colour of a member that wants no team.
#define SP_NO_COLOUR 4294967295

// One rank of a job. Any thread or task may use it.
typedef struct sp_client sp_client;

// One thread's, task's or interrupt level's access to the job.
typedef struct sp_context sp_context;

// A protocol for `sp_window_open_with`, with those that it builds on.
typedef struct sp_protocol sp_protocol;

// A handler's access to its context, until it returns.
typedef struct sp_token sp_token;

#if defined(SP_LINUX)
// An open PCI device: its BARs, its interrupts, and its IOMMU.
typedef struct sp_vfio sp_vfio;
#endif

// An open window, which lives in its storage.
typedef struct sp_window sp_window;

// `SP_OK`, or the kind of failure. `sp_last_error` has the details.
typedef int32_t sp_status;

// An agent with messages and, if it calls them, puts and gets. It has one owner, and does not move
// once it is open.
typedef struct sp_agent {
  uint64_t alignment;
  size_t opaque[96];
} sp_agent;

// The doorbell, clock and caches of an agent. Any can be null, and only `sleep` may wait.
typedef struct sp_agent_hooks {
  void *user;
  // Interrupts the host.
  void (*ring)(void *user);
  // Blocks until the host's interrupt, or for at most that long unless it is `SP_FOREVER`. An
  // interrupt that came first has to end it, as a task notification does. It may return early.
  void (*sleep)(void *user, uint64_t nanoseconds);
  // A monotonic clock in nanoseconds, which only `heartbeat_ms` needs.
  uint64_t (*now)(void *user);
  // As in `sp_window_hooks`, for caches that are not coherent.
  void (*clean)(void *user, const void *start, size_t len);
  void (*invalidate)(void *user, const void *start, size_t len);
} sp_agent_hooks;

// An agent's window, and its sizes, which the host adopts. It is copied.
typedef struct sp_agent_setup {
  // The shared memory, at a multiple of 64 bytes. `SP_WINDOW_BYTES` says how much is used.
  void *memory;
  size_t len;
  // Where each message is copied to. It has `SP_AGENT_FRAME_WORDS`, and lasts as long as the agent.
  uint64_t *frame;
  size_t frame_words;
  // As in `sp_limits`. Zero means 8.
  size_t ring_slots;
  size_t ring_bytes;
  // The most bytes in a payload. Zero means 256.
  size_t medium;
  // Unless it is zero, the host is lost once it has not polled for this long.
  uint32_t heartbeat_ms;
  struct sp_agent_hooks hooks;
} sp_agent_setup;

// A log ring and a crash record in a window, which the host and `standpipe window` read. Both
// outlive resets. It starts as zeroes, and does not move once it is attached. Any interrupt or fault
// handler can use it, and no call waits.
typedef struct sp_log {
  size_t opaque[16];
} sp_log;

typedef uint32_t sp_event_kind;

// A number that names a handler, a payload, and up to 16 arguments. Empty arrays can be null.
typedef struct sp_message {
  uint16_t number;
  const void *payload;
  size_t len;
  const uint32_t *args;
  size_t arg_count;
} sp_message;

// A run of bytes in some rank's memory. It can travel in a message, also to Rust as a `Remote`, and
// is checked at each use.
typedef struct sp_remote {
  uint64_t bits[3];
} sp_remote;

// Something that has happened to an agent. Only the fields of its kind are set.
typedef struct sp_event {
  sp_event_kind kind;
  // For the first three kinds. The payload is aligned to 8 bytes, and lasts until the next receive.
  struct sp_message message;
  // Likewise: the message can be answered.
  bool is_request;
  // For a piece: where it starts in its stream, and the stream's length.
  uint64_t offset;
  uint64_t total;
  // For a long message. See `sp_agent_local`.
  struct sp_remote landed;
} sp_event;

// Names a team on one of its members. It can be copied. A null pointer to one is the world.
typedef struct sp_team {
  // This rank's place in it.
  size_t rank;
  // Its members, or zero if this rank got no team.
  size_t ranks;
  uint64_t opaque[3];
} sp_team;

// The type of an atomic's word, or of a reduction's elements.
typedef uint32_t sp_type;

// An operation, or for a domain several joined by `|`. Integers wrap, and only they have `SP_AND`,
// `SP_OR` and `SP_XOR`. Only atomics have `SP_GET`, `SP_SET` and `SP_COMPARE_SWAP`.
typedef uint32_t sp_op;

// What a domain's operations order beside themselves: either, both joined by `|`, or zero.
typedef uint32_t sp_order;

// A way of serving atomics on words of one type. It can be copied to any context of its rank, and
// needs no freeing.
typedef struct sp_domain {
  uint64_t opaque[3];
} sp_domain;

// A rank's capacities: see docs/settings.md. Zero leaves the default, which on Linux follows the
// `STANDPIPE_*` settings, and on firmware is just enough for messages.
typedef struct sp_limits {
  size_t contexts;
  // Message numbers are below this.
  size_t handlers;
  size_t ring_slots;
  size_t ring_bytes;
  // The most bytes in the payload of a message or a reply.
  size_t medium;
  size_t descriptors;
  size_t allocations;
  size_t exposures;
  size_t teams;
  size_t scratch;
  uint64_t segment;
} sp_limits;

// A range of some rank's address space.
typedef struct sp_region {
  uint64_t address;
  uint64_t len;
} sp_region;

// Registers memory with a device. A hook returns zero, `SP_PINNER_FULL` or an error number of its
// own, and each success is undone once. Several threads may call at once. Only `pin` and `unpin`
// are required.
typedef struct sp_pinner {
  void *user;
  int32_t (*pin)(void *user, struct sp_region region, bool writable, size_t *key);
  void (*unpin)(void *user, struct sp_region region, size_t key);
  // On the owner: writes what `rank` needs to reach a region. `len` is the room, and then the use.
  int32_t (*export_key)(void *user,
                        size_t rank,
                        struct sp_region region,
                        size_t key,
                        uint8_t *into,
                        size_t *len);
  void (*unexport_key)(void *user, size_t rank, struct sp_region region, size_t key);
  // On the initiator: turns what `rank` has exported into a key for one local context.
  int32_t (*bind)(void *user,
                  size_t context,
                  size_t rank,
                  struct sp_region region,
                  const uint8_t *exported,
                  size_t len,
                  size_t *key);
  void (*unbind)(void *user, size_t context, size_t rank, struct sp_region region, size_t key);
} sp_pinner;

// A limit on both bytes and regions.
typedef struct sp_amount {
  size_t bytes;
  size_t regions;
} sp_amount;

// A rank's limits on pinned memory: see docs/firehose.md.
typedef struct sp_budget {
  // For this rank's own pins, and for idle ones.
  struct sp_amount victim;
  // Shared out among the contexts of the other ranks.
  struct sp_amount peers;
  struct sp_amount prepinned;
  // The unit of pinning, or zero for 4 KiB.
  size_t page;
  // The most in one pin, or zero for 128 KiB.
  size_t region_bytes;
  // The most that `export_key` writes.
  size_t key_bytes;
  // Each page is a region of its own, for hardware that needs no key.
  bool by_pages;
} sp_budget;

// A zeroed one, or a null pointer to one, means the defaults.
typedef struct sp_config {
  struct sp_limits limits;
  // With a `pin` hook, the rank has a cache of registrations.
  struct sp_pinner pinner;
  // That cache's limits, which are the same on every rank.
  struct sp_budget budget;
} sp_config;

#if defined(SP_LINUX)
// A channel that keeps packets whole and in order.
typedef struct sp_channel {
  // An RPMsg endpoint: `[PROCESSOR/]SERVICE[:ADDRESS]`, `/dev/rpmsgN` or
  // `/dev/rpmsg_ctrlN:ADDRESS`. The library watches it with a thread, which blocks all signals.
  const char *rpmsg;
  // How long to wait for that endpoint to appear.
  uint32_t rpmsg_wait_ms;
  // Instead of those two: a Unix socket of the type `SOCK_SEQPACKET` to connect to.
  const char *socket_path;
  // The most bytes in a packet: at least 64. Zero means 496.
  size_t packet_bytes;
  // As in `sp_window_file`. Neither matters if the channel is only a window's doorbell.
  uint32_t heartbeat_ms;
  bool as_agent;
} sp_channel;
#endif

// A client's place in its job, and the capacities in force.
typedef struct sp_info {
  size_t rank;
  size_t ranks;
  struct sp_limits limits;
} sp_info;

// A transfer or a collective in flight. Its buffers stay valid and untouched until `sp_wait` has
// ended it, which one that gives `SP_NULL`, `SP_BUSY` or `SP_INVALID` has not.
typedef struct sp_handle {
  uint64_t opaque[12];
} sp_handle;

// What a blocking call does while nothing happens.
typedef uint32_t sp_waiting;

// A context of some rank.
typedef struct sp_endpoint {
  size_t rank;
  size_t context;
} sp_endpoint;

#if defined(SP_LINUX)
// What makes background progress run: either, or both joined by `|`.
typedef uint32_t sp_triggers;
#endif

#if defined(SP_LINUX)
// Memory or registers: either in a file, or in a BAR.
typedef struct sp_place {
  // A UIO map such as `/dev/uio0:1` or `/dev/uio0:NAME`, or another file.
  const char *path;
  struct sp_vfio *vfio;
  uint32_t bar;
  // Both are zero for all of a file, and for registers in a BAR.
  uint64_t offset;
  size_t len;
} sp_place;
#endif

#if defined(SP_LINUX)
// How a PCI device interrupts.
typedef uint32_t sp_pci_interrupt;
#endif

#if defined(SP_LINUX)
// What is done to a 32-bit register.
typedef uint32_t sp_access_kind;
#endif

#if defined(SP_LINUX)
// One access to the register at an offset in bytes.
typedef struct sp_access {
  sp_access_kind kind;
  size_t offset;
  uint32_t value;
} sp_access;
#endif

#if defined(SP_LINUX)
// Accesses that run in order.
typedef struct sp_accesses {
  const struct sp_access *list;
  size_t count;
} sp_accesses;
#endif

#if defined(SP_LINUX)
// A window in a device, with its doorbell and its DMA: see docs/devices.md. Zero leaves a part out.
typedef struct sp_device_window {
  struct sp_place memory;
  // The UIO device whose interrupt says that the other side has rung.
  const char *uio_path;
  // Or else an interrupt of the PCI device that has `registers`, or failing that `memory`.
  sp_pci_interrupt pci_interrupt;
  uint32_t vector;
  // The mailbox.
  struct sp_place registers;
  // Once, as the window opens: has the mailbox interrupt this side.
  struct sp_accesses enable;
  // After each interrupt, and before the line is unmasked: has the mailbox lower it.
  struct sp_accesses clear;
  // Interrupts the other side.
  struct sp_accesses ring;
  // Where `ring` goes, if not to `registers`.
  struct sp_place ring_registers;
  // The device in whose IOMMU pins are mapped, within the `budget` of an `sp_config` that has no
  // `pinner`. The IOMMU opens whole pages, so the device can reach what shares a page with a pin.
  struct sp_vfio *dma;
  // The bits in an address of its DMA engine.
  uint32_t dma_address_bits;
  // As in `sp_window_file`.
  uint32_t heartbeat_ms;
  bool as_agent;
  // The memory is cached and coherent, although it is a device's. Only then can it have segments.
  bool is_ordinary_memory;
} sp_device_window;
#endif

// How a message's payload travels. Its sender and its handler have to agree.
typedef uint32_t sp_kind;

// A message as its handler gets it. The payload is aligned to 8 bytes, and lasts until it returns.
typedef struct sp_arrival {
  struct sp_endpoint source;
  // For `SP_LONG` its payload is empty, and for `SP_STREAM` it is one piece.
  struct sp_message message;
  // Where the payload of an `SP_LONG` has landed.
  struct sp_remote landed;
  // Where a piece starts in its stream.
  uint64_t offset;
  // The length of the whole payload.
  uint64_t total;
} sp_arrival;

// It runs inside a call on some context, and cannot wait or poll.
typedef void (*sp_handler)(struct sp_token *token, const struct sp_arrival *arrival, void *user);

#if defined(SP_LINUX)
// A window in a file, and its doorbells. A side without any looks for itself, now and then.
typedef struct sp_window_file {
  // A UIO map such as `/dev/uio0:1`, a PCI resource, or an emulator's memory.
  const char *path;
  // A multiple of 64.
  uint64_t offset;
  size_t len;
  // A UIO device whose interrupt says that the other side has rung, or null. One that has to be
  // enabled or cleared needs `sp_init_device`.
  const char *uio_path;
  // A file with a 32-bit register that rings the other side, or null.
  const char *register_path;
  uint64_t register_offset;
  uint32_t register_value;
  // Instead of those two: a Unix socket to connect to, on which each byte is a ring.
  const char *socket_path;
  // Unless it is zero, the other side is lost once it has not polled for this long.
  uint32_t heartbeat_ms;
  // This program is the agent, whose limits shape the window, and not the host.
  bool as_agent;
  // Instead of any other doorbell: a channel on which each packet is a ring, or null.
  const struct sp_channel *doorbell_channel;
} sp_window_file;
#endif

// A register at the time of a fault.
typedef struct sp_register {
  const char *name;
  size_t value;
} sp_register;

// An allocation that has the same place and size on every rank.
typedef struct sp_symmetric {
  uint64_t bits[3];
} sp_symmetric;

// Memory that this rank has opened to its peers.
typedef struct sp_exposure {
  // All of it, for any rank.
  struct sp_remote remote;
  uint64_t opaque[16];
} sp_exposure;

#if defined(SP_LINUX)
// What an entry of an agent's log holds.
typedef uint32_t sp_log_kind;
#endif

#if defined(SP_LINUX)
// It lasts until its callback returns.
typedef struct sp_log_entry {
  sp_log_kind kind;
  // A zero byte follows them.
  const char *bytes;
  size_t len;
  // With `SP_LOG_LOST`: slots of the ring, which each held up to 52 bytes of one entry.
  uint64_t lost_slots;
} sp_log_entry;
#endif

// Carries an agent's window over packets. It does not move once it is in use.
typedef struct sp_packet_link {
  uint64_t opaque[112];
} sp_packet_link;

// One end of a channel that keeps packets whole and in order, such as an RPMsg endpoint. One caller
// at a time is inside these hooks, and neither waits.
typedef struct sp_packet_hooks {
  void *user;
  // Sends a packet, or returns false if the channel has no room. It is then tried again at each
  // poll, and no sleep lasts longer than a millisecond.
  bool (*send)(void *user, const void *packet, size_t len);
  // Calls `sp_packet_link_deliver` for each packet that has arrived. Each poll starts with this. It is null
  // if the endpoint's own callback does that.
  void (*receive)(void *user);
  // The most bytes in a packet: at least 64. Zero, or more than 496, means 496.
  size_t packet_bytes;
} sp_packet_hooks;

// The doorbell, scheduler and caches of this side. Any can be null, and only `sleep` may wait.
typedef struct sp_window_hooks {
  void *user;
  // Interrupts the other side.
  void (*ring)(void *user);
  // Blocks a context's owner until `wake`, or for at most that long unless it is `SP_FOREVER`. A
  // wake that came first has to end it, as a task notification does. It may return early.
  void (*sleep)(void *user, size_t context, uint64_t nanoseconds);
  // Ends a context's sleep. It runs in whoever has news, an interrupt included.
  void (*wake)(void *user, size_t context);
  // Offers the core to others.
  void (*give_way)(void *user);
  // Writes cache lines to memory. `start` and `len` are multiples of 64, and a barrier follows.
  void (*clean)(void *user, const void *start, size_t len);
  // Drops cache lines, so that later reads come from memory. They are whole, as for `clean`.
  void (*invalidate)(void *user, const void *start, size_t len);
  // Copies words into the window. The default stores one at a time.
  void (*write)(void *user, uint32_t *to, const uint32_t *from, size_t count);
  // Copies words out of the window. The default loads one at a time.
  void (*read)(void *user, uint32_t *to, const uint32_t *from, size_t count);
  // If the other side has yet to be shown all that this side has written: the nanoseconds after
  // which to poll again. Otherwise `SP_FOREVER`. It is null wherever the memory is shared.
  uint64_t (*retry_after)(void *user);
} sp_window_hooks;

// The agent's side of a window. It is copied.
typedef struct sp_window_setup {
  struct sp_config config;
  struct sp_window_hooks hooks;
  // The shared memory, at a multiple of 64 bytes.
  void *memory;
  size_t len;
  // Both segments are in the window, which then has to be ordinary, coherent memory.
  bool maps_segments;
  // Unless it is zero, the host is lost once it has not polled for this long.
  uint32_t heartbeat_ms;
  // Unless it is zero, a wait that has been idle for this long logs what it is waiting for.
  uint32_t patience_ms;
} sp_window_setup;

// What a pin does about memory that is not pinned yet.
typedef uint32_t sp_miss;

// Memory that stays pinned until `sp_release`.
typedef struct sp_pin {
  // In its owner's address space: whole pages of a local pin, and the very bytes of a remote one.
  struct sp_region region;
  // What the `pin` hook gave, or for a remote pin the `bind` hook.
  size_t key;
  uint64_t opaque[12];
} sp_pin;

// What a rank's cache has pinned, and has done so far.
typedef struct sp_usage {
  struct sp_amount pinned;
  // The part of that which peers hold.
  struct sp_amount granted;
  size_t pins;
  size_t evictions;
} sp_usage;

// Replaces `first`, which comes from the earlier ranks, with the two combined. It is associative.
typedef void (*sp_combine)(void *first, const void *second, void *user);

// What a reduction does to its elements: `op` on numbers of type `number`, unless `combine` is given.
typedef struct sp_operator {
  sp_type number;
  sp_op op;
  sp_combine combine;
  // The bytes in an element for `combine`: 1, 2, 4, 8, 12, 16, 24, 32, 48 or 64.
  size_t size;
  void *user;
} sp_operator;

// Which fields of an `sp_layout` count.
typedef uint32_t sp_form;

// The bytes from `start` up to `end`.
typedef struct sp_range {
  size_t start;
  size_t end;
} sp_range;

// A stride is in bytes. It can be negative, and for a source zero.
typedef struct sp_dimension {
  size_t count;
  ptrdiff_t stride;
} sp_dimension;

// Some of the bytes of a buffer or a remote run, in an order. The last dimension varies fastest.
typedef struct sp_layout {
  sp_form form;
  size_t count;
  const struct sp_range *ranges;
  const size_t *starts;
  const struct sp_dimension *dimensions;
  size_t start;
  size_t len;
} sp_layout;

// An `SP_PLAIN` request or reply.
#define SP_EVENT_MESSAGE 0

// After `sp_agent_accept_all_kinds`: a piece of an `SP_STREAM` request.
#define SP_EVENT_PIECE 1

// Likewise: an `SP_LONG` message, whose payload has landed in the buffer of `sp_agent_offer`.
#define SP_EVENT_LONG 2

// The host's put has updated a signal in that buffer.
#define SP_EVENT_SIGNAL 3

// The agent has served a run of the host's puts and gets, and lets the program have a turn.
#define SP_EVENT_SERVED 4

// A host is there. Sends work until `SP_EVENT_DISCONNECTED`.
#define SP_EVENT_CONNECTED 5

// The host is gone, and the agent waits for the next. `sp_agent_last_error` has the cause.
#define SP_EVENT_DISCONNECTED 6

#define SP_ACQUIRE 1

#define SP_RELEASE 2

#define SP_SLEEP 0

#define SP_YIELD 1

#define SP_SPIN 2

#if defined(SP_LINUX)
// Something has arrived for the context.
#define SP_ON_ARRIVAL 1
#endif

#if defined(SP_LINUX)
// `STANDPIPE_PERIOD` has passed.
#define SP_ON_TIMER 2
#endif

#if defined(SP_LINUX)
#define SP_WRITE 0
#endif

#if defined(SP_LINUX)
// Drops the value: to take a word out of a FIFO, or to complete a posted write.
#define SP_READ 1
#endif

#if defined(SP_LINUX)
// Reads, sets the bits of `value`, and writes.
#define SP_SET_BITS 2
#endif

#if defined(SP_LINUX)
// Reads, clears the bits of `value`, and writes.
#define SP_CLEAR_BITS 3
#endif

#if defined(SP_LINUX)
#define SP_NO_PCI_INTERRUPT 0
#endif

#if defined(SP_LINUX)
#define SP_MSI_X 1
#endif

#if defined(SP_LINUX)
#define SP_MSI 2
#endif

#if defined(SP_LINUX)
// It is level-triggered, and so needs `clear`.
#define SP_INTX 3
#endif

#define SP_PLAIN 0

#define SP_LONG 1

#define SP_STREAM 2

#define SP_U32 1

#define SP_I32 2

#define SP_U64 3

#define SP_I64 4

#define SP_F32 5

#define SP_F64 6

#define SP_GET 1

#define SP_SET 2

#define SP_COMPARE_SWAP 4

#define SP_ADD 8

#define SP_MUL 16

#define SP_MIN 32

#define SP_MAX 64

#define SP_AND 128

#define SP_OR 256

#define SP_XOR 512

#if defined(SP_LINUX)
// Text, whose control characters are escaped, but for tabs and newlines.
#define SP_LOG_TEXT 0
#endif

#if defined(SP_LINUX)
// One encoded defmt frame.
#define SP_LOG_DEFMT 1
#endif

#if defined(SP_LINUX)
// Text that says how much of the log was lost at this place.
#define SP_LOG_LOST 2
#endif

// Pins it, and evicts if it must.
#define SP_FILL 0

// Gives `SP_NOT_PINNED`. It calls no hook, and sends nothing.
#define SP_TRY 1

// As `SP_TRY`, but settles for a piece with the lowest pinned page.
#define SP_TRY_PARTIAL 2

// Each of `count` `ranges`.
#define SP_VECTOR 1

// `len` bytes from each of `count` `starts`.
#define SP_INDEXED 2

// `len` bytes from `start`, and from each place that `count` `dimensions` reach from there.
#define SP_STRIDED 3

#define SP_OK 0

#define SP_NULL 1

#define SP_INVALID 2

#define SP_BUSY 3

#define SP_WOULD_BLOCK 4

#define SP_TIMED_OUT 5

#define SP_OVER_LIMIT 6

#define SP_EXHAUSTED 7

#define SP_OUT_OF_BOUNDS 8

#define SP_STALE 9

#define SP_READ_ONLY 10

#define SP_MISMATCH 11

#define SP_NO_HANDLER 12

#define SP_PEER_LOST 13

#define SP_PEER_FINISHED 14

#define SP_NOT_PINNED 15

#define SP_PIN_REFUSED 16

#define SP_LINK_FAILED 17

#define SP_SYSTEM 18

#define SP_PANICKED 19

#define SP_NO_REPLY 20

#define SP_TOO_SMALL 21

#ifdef __cplusplus
extern "C" {
#endif // __cplusplus

// Opens an agent, or starts it anew. The first receive announces it to its host.
sp_status sp_agent_open(struct sp_agent *agent, const struct sp_agent_setup *setup);

// Puts a log behind the window's `SP_WINDOW_BYTES`. Call it after each `sp_agent_open`, before the
// log is used again and before the first receive. The ring has a power of two of bytes, and the
// crash record a multiple of 64. Each is zero, or from 64 bytes to 16 MiB.
sp_status sp_agent_attach_log(struct sp_agent *agent,
                              struct sp_log *log,
                              size_t ring_bytes,
                              size_t record_bytes);

// Shows the host that the agent is running, as each receive does. An interrupt can call it.
sp_status sp_agent_beat(struct sp_agent *agent);

// Tells the host that the agent is lost, until it is opened again. A fault handler can call it.
sp_status sp_agent_fail(struct sp_agent *agent);

// As `sp_last_error`, for an agent. It links the code that formats text.
size_t sp_agent_last_error(struct sp_agent *agent, char *text, size_t len);

// Waits for the next event. An error can be the host's refusal of an earlier request, after which
// the connection goes on.
sp_status sp_agent_receive(struct sp_agent *agent, struct sp_event *event);

// As `sp_agent_receive`, but gives `SP_WOULD_BLOCK` instead of waiting. From then on the host rings
// for whatever comes next, so the program can sleep in a way of its own, or in `sp_agent_wait`.
sp_status sp_agent_try_receive(struct sp_agent *agent, struct sp_event *event);

// Has receives report `SP_STREAM` and `SP_LONG` messages too. Without it their sender gets
// `SP_NO_HANDLER`, and the code for them is not linked.
sp_status sp_agent_accept_all_kinds(struct sp_agent *agent);

// After `SP_WOULD_BLOCK` from `sp_agent_try_receive`: calls the hook `sleep` for at most this long,
// and no longer than the heartbeats allow.
sp_status sp_agent_wait(struct sp_agent *agent, uint64_t nanoseconds);

// Answers the request that was received last, once, with an `SP_PLAIN` message. It never waits.
sp_status sp_agent_reply(struct sp_agent *agent, const struct sp_message *message);

// Answers the request that was received last, which had this number, with `SP_NO_HANDLER`.
sp_status sp_agent_refuse(struct sp_agent *agent, uint16_t number);

// Sends an `SP_PLAIN` request, and waits for room. It gives `SP_WOULD_BLOCK` if a reply has to be
// received first, and `SP_PEER_LOST` without a host.
sp_status sp_agent_send(struct sp_agent *agent, const struct sp_message *message);

// As `sp_agent_send`, but gives `SP_WOULD_BLOCK` instead of waiting.
sp_status sp_agent_try_send(struct sp_agent *agent, const struct sp_message *message);

// Sends an `SP_STREAM` request of any size, each piece as `sp_agent_send` does.
sp_status sp_agent_send_stream(struct sp_agent *agent, const struct sp_message *message);

// Makes a buffer the agent's segment, for the host's puts, gets, signals and long messages. Those
// happen inside the agent's receives, so the program can use the buffer between its calls. Call it
// before the first receive. Later, it ends the connection, and the host sees a restart.
sp_status sp_agent_offer(struct sp_agent *agent, void *buffer, size_t len);

// Gives a pointer to that buffer, for the host. It is good until the next `SP_EVENT_DISCONNECTED`,
// and without a host the call gives `SP_PEER_LOST`.
sp_status sp_agent_remote(struct sp_agent *agent, struct sp_remote *remote);

// Gives the address of the part of that buffer that a pointer names, such as an event's `landed`.
sp_status sp_agent_local(struct sp_agent *agent, struct sp_remote remote, void **address);

// Writes to the host's segment or exposed memory, and waits until the data is there. It gives
// `SP_WOULD_BLOCK` if a reply to a message is in the way: receive that, and put again.
sp_status sp_agent_put(struct sp_agent *agent, struct sp_remote to, const void *data, size_t len);

// Reads from there, as `sp_agent_put` writes.
sp_status sp_agent_get(struct sp_agent *agent, struct sp_remote from, void *into, size_t len);

// Makes a domain for a team's atomics. Every member calls it, with the same type and operations.
sp_status sp_domain_create(struct sp_context *cx,
                           const struct sp_team *team,
                           sp_type number,
                           sp_op ops,
                           sp_order order,
                           struct sp_domain *domain);

// Carries out an operation on the first word of a run, and gives its old value. `operands` is one
// value of the domain's type: none for `SP_GET`, and for `SP_COMPARE_SWAP` the expected and the new.
sp_status sp_fetch(struct sp_context *cx,
                   const struct sp_domain *domain,
                   struct sp_remote word,
                   sp_op op,
                   const void *operands,
                   void *old);

// Starts an operation whose old value is not wanted. `sp_flush` completes it.
sp_status sp_update(struct sp_context *cx,
                    const struct sp_domain *domain,
                    struct sp_remote word,
                    sp_op op,
                    const void *operands);

#if defined(SP_LINUX)
// As `sp_init_window`, where the sides share no memory, and a channel carries the window.
sp_status sp_init_channel(const struct sp_config *config,
                          const struct sp_channel *channel,
                          struct sp_client **client);
#endif

// Describes a client.
sp_status sp_client_info(struct sp_client *client, struct sp_info *info);

// Opens the context with this index, once. Register handlers first, and open all of a rank's
// contexts before any finishes. Context 0 serves peers, allocates and calls collectives.
sp_status sp_open(struct sp_client *client, size_t index, struct sp_context **cx);

// Says why the other side of a window counts as gone, or `SP_OK` if it does not.
sp_status sp_link_status(struct sp_client *client);

// Ends the whole job with an exit status. It returns only if `client` is null.
sp_status sp_abort(struct sp_client *client, uint8_t status);

// Ends a client and all that came from it. If a context has not finished, the rank's peers hear
// that it is lost. It is refused while a context is inside a call. Its `sp_window`, if any, ends
// too, so first keep interrupts from using it.
sp_status sp_close(struct sp_client *client);

// Waits until every member has arrived. Puts that had completed are then visible to all.
sp_status sp_barrier(struct sp_context *cx, const struct sp_team *team);

// Starts an `sp_barrier`, and never waits.
sp_status sp_start_barrier(struct sp_context *cx,
                           const struct sp_team *team,
                           struct sp_handle *handle);

// Waits until every rank has arrived, and all messages and transfers have run, with all that they
// caused.
sp_status sp_quiesce(struct sp_context *cx);

// Starts an `sp_quiesce`, and never waits.
sp_status sp_start_quiesce(struct sp_context *cx, struct sp_handle *handle);

// Copies the root's data to every other member's.
sp_status sp_broadcast(struct sp_context *cx,
                       const struct sp_team *team,
                       size_t root,
                       void *data,
                       size_t len);

// Starts an `sp_broadcast`, and never waits.
sp_status sp_start_broadcast(struct sp_context *cx,
                             const struct sp_team *team,
                             size_t root,
                             void *data,
                             size_t len,
                             struct sp_handle *handle);

// The `len` bytes are a block for each member. Each has filled in its own, and gets the others'.
sp_status sp_all_gather(struct sp_context *cx,
                        const struct sp_team *team,
                        void *data,
                        size_t len);

// Starts an `sp_all_gather`, and never waits.
sp_status sp_start_all_gather(struct sp_context *cx,
                              const struct sp_team *team,
                              void *data,
                              size_t len,
                              struct sp_handle *handle);

// The `len` bytes are a block for each member, which goes there and is replaced by the one from there.
sp_status sp_all_to_all(struct sp_context *cx,
                        const struct sp_team *team,
                        void *data,
                        size_t len);

// Starts an `sp_all_to_all`, and never waits.
sp_status sp_start_all_to_all(struct sp_context *cx,
                              const struct sp_team *team,
                              void *data,
                              size_t len,
                              struct sp_handle *handle);

// Each member's `from` becomes a block of the root's `into`, in order of rank. The others' `into` is
// ignored.
sp_status sp_gather(struct sp_context *cx,
                    const struct sp_team *team,
                    size_t root,
                    const void *from,
                    size_t from_len,
                    void *into,
                    size_t into_len);

// Starts an `sp_gather`, and never waits.
sp_status sp_start_gather(struct sp_context *cx,
                          const struct sp_team *team,
                          size_t root,
                          const void *from,
                          size_t from_len,
                          void *into,
                          size_t into_len,
                          struct sp_handle *handle);

// Each block of the root's `from` becomes its member's `into`. The others' `from` is ignored.
sp_status sp_scatter(struct sp_context *cx,
                     const struct sp_team *team,
                     size_t root,
                     const void *from,
                     size_t from_len,
                     void *into,
                     size_t into_len);

// Starts an `sp_scatter`, and never waits.
sp_status sp_start_scatter(struct sp_context *cx,
                           const struct sp_team *team,
                           size_t root,
                           const void *from,
                           size_t from_len,
                           void *into,
                           size_t into_len,
                           struct sp_handle *handle);

// Each member's `from` becomes a block of every member's `into`, in order of rank.
sp_status sp_all_gather_into(struct sp_context *cx,
                             const struct sp_team *team,
                             const void *from,
                             size_t from_len,
                             void *into,
                             size_t into_len);

// Starts an `sp_all_gather_into`, and never waits.
sp_status sp_start_all_gather_into(struct sp_context *cx,
                                   const struct sp_team *team,
                                   const void *from,
                                   size_t from_len,
                                   void *into,
                                   size_t into_len,
                                   struct sp_handle *handle);

// Both buffers have `len` bytes, in a block for each member. Each block of `from` goes to its member,
// and each block of `into` comes from there.
sp_status sp_all_to_all_into(struct sp_context *cx,
                             const struct sp_team *team,
                             const void *from,
                             void *into,
                             size_t len);

// Starts an `sp_all_to_all_into`, and never waits.
sp_status sp_start_all_to_all_into(struct sp_context *cx,
                                   const struct sp_team *team,
                                   const void *from,
                                   void *into,
                                   size_t len,
                                   struct sp_handle *handle);

// Serves peers until every open context of every rank has called this, and every message has run.
// The context has then ended, also after an error.
sp_status sp_finish(struct sp_context *cx);

// Runs what has arrived. `done`, which can be null, gets how many things that was. An error is news
// that no call was waiting for, such as a lost peer, and comes once.
sp_status sp_poll(struct sp_context *cx, size_t *done);

// Runs handlers until they have made `is_done` true.
sp_status sp_wait_until(struct sp_context *cx, bool (*is_done)(void *user), void *user);

// Sets how long each wait may take, or `SP_FOREVER`.
sp_status sp_set_timeout(struct sp_context *cx, uint64_t nanoseconds);

// Sets what blocking calls do while nothing happens.
sp_status sp_set_waiting(struct sp_context *cx, sp_waiting waiting);

#if defined(SP_LINUX)
// As `sp_send_at_once_`, for a payload of 8 bytes.
sp_status sp_send_word_(struct sp_context *cx,
                        struct sp_endpoint to,
                        uint16_t number,
                        uint64_t word);
#endif

#if defined(SP_LINUX)
// For the inline calls alone: wakes a rank after an atomic.
void sp_wake_(struct sp_context *cx, size_t rank);
#endif

#if defined(SP_LINUX)
// Runs `body`, while a thread serves the context whenever `body` is not inside a call on it.
// Handlers run on either thread. It is for jobs from `sp_init`.
sp_status sp_with_progress(struct sp_context *cx,
                           sp_triggers triggers,
                           void (*body)(void *user),
                           void *user);
#endif

#if defined(SP_LINUX)
// As `sp_init_window`, for a window in a device. It copies what it needs of `window`.
sp_status sp_init_device(const struct sp_config *config,
                         const struct sp_device_window *window,
                         struct sp_client **client);
#endif

#if defined(SP_LINUX)
// Opens the device at an address such as `0000:01:00.0`. The kernel resets it, if it can.
sp_status sp_vfio_open(const char *address, struct sp_vfio **device);
#endif

#if defined(SP_LINUX)
// Ends this handle. The device stays open for a client that uses it, until `sp_close`.
sp_status sp_vfio_close(struct sp_vfio *device);
#endif

#if defined(SP_LINUX)
// Reads the 32-bit register at an offset of a BAR.
sp_status sp_vfio_read(struct sp_vfio *device, uint32_t bar, size_t offset, uint32_t *value);
#endif

#if defined(SP_LINUX)
// Writes the 32-bit register at an offset of a BAR, as to load and start the agent.
sp_status sp_vfio_write(struct sp_vfio *device, uint32_t bar, size_t offset, uint32_t value);
#endif

#if defined(SP_FIRMWARE)
// You define it: a monotonic clock in nanoseconds, for timeouts and the heartbeat.
extern uint64_t sp_port_now(void);
#endif

#if defined(SP_FIRMWARE)
// You define it: keeps out every other caller of this library, and gives the state to restore.
// Sections nest, and interrupts enter them too.
extern uint32_t sp_port_enter_critical(void);
#endif

#if defined(SP_FIRMWARE)
// You define it: ends a critical section.
extern void sp_port_leave_critical(uint32_t state);
#endif

#if defined(SP_FIRMWARE)
// You define it: takes a warning, without a newline.
extern void sp_port_log(const char *line);
#endif

#if defined(SP_FIRMWARE)
// You define it: ends this side after `sp_abort`, or with status 101 after a panic. The host
// has been told. It does not return.
extern void sp_port_fault(uint8_t status, const char *line);
#endif

// Registers the handler of a number, once, for every context.
sp_status sp_on(struct sp_client *client,
                uint16_t number,
                sp_kind kind,
                sp_handler handler,
                void *user);

// Answers a request, once, with an `SP_PLAIN` message. There is always room. If it is
// refused, and the handler sends the requester nothing else, that gets `SP_NO_REPLY`.
sp_status sp_reply(struct sp_token *token, const struct sp_message *message);

// Answers with an `SP_LONG` message of up to `medium` bytes, which land in the requester's memory.
sp_status sp_reply_long(struct sp_token *token,
                        const struct sp_message *message,
                        struct sp_remote destination);

// Sends an `SP_PLAIN` request from a handler. If there is no room it is copied aside, and leaves
// later in order. That takes a descriptor, or on Linux room in the backlog.
sp_status sp_token_send(struct sp_token *token,
                        struct sp_endpoint to,
                        const struct sp_message *message);

// Leaves an unanswered request to run again from a later poll, which holds its sender back.
sp_status sp_token_run_again(struct sp_token *token);

// Copies from this rank's own segment or exposed memory.
sp_status sp_token_read(struct sp_token *token, struct sp_remote from, void *into, size_t len);

// Copies to this rank's own segment or exposed memory.
sp_status sp_token_write(struct sp_token *token, struct sp_remote to, const void *data, size_t len);

// Says whether a transfer or a collective has ended. It does not poll.
sp_status sp_test(const struct sp_handle *handle, bool *is_done);

// Polls until a transfer or a collective of this context's has ended, and gives its result. Call it
// once for each.
sp_status sp_wait(struct sp_context *cx, struct sp_handle *handle);

// A budget for both sides, in which the peer holds up to `regions` regions with I/O addresses. It
// has pages of 4 KiB, and no allowance for local or idle pins.
struct sp_budget sp_io_budget(size_t regions, size_t region_bytes);

// The pinner for an agent whose host has a `dma` device. `sp_io_address` then gives what its DMA
// engine needs of a remote pin. The agent's own memory is at its own addresses.
struct sp_pinner sp_io_pinner(void);

// Writes the message of the last failure on a context or its tokens, as `snprintf` would, and
// gives its whole length. With a null `cx` it is the last of the calls that had no context: this
// thread's on Linux, and anyone's on firmware.
size_t sp_last_error(struct sp_context *cx, char *text, size_t len);

#if defined(SP_LINUX)
// Joins the job that `standpipe run`, `mpirun` or `srun` started, or makes a job of one.
sp_status sp_init(const struct sp_config *config, struct sp_client **client);
#endif

#if defined(SP_LINUX)
// Joins the other side of a window, within `STANDPIPE_JOIN_TIMEOUT`. A host takes from its agent
// the limits that both have to have. It gives `SP_BUSY` at once if a program has this side already.
sp_status sp_init_window(const struct sp_config *config,
                         const struct sp_window_file *window,
                         struct sp_client **client);
#endif

#if defined(SP_LINUX)
// What `sp_open` stands for where the header has inline calls. It gives `SP_MISMATCH` if those were
// compiled for another version of the library.
sp_status sp_open_for_(uint32_t layout,
                       struct sp_client *client,
                       size_t index,
                       struct sp_context **cx);
#endif

// Adds one entry, which needs no newline. The newest entries replace the oldest. It gives
// `SP_INVALID` until the log is attached.
sp_status sp_log_write(struct sp_log *log, const char *text, size_t len);

// Records why the agent cannot go on, with any registers, and then tells the host that it is lost.
// The host's error quotes it. The record keeps the first crash of each start.
sp_status sp_log_crash(struct sp_log *log,
                       const char *text,
                       const struct sp_register *registers,
                       size_t count);

// The copy of a symmetric allocation on one rank.
struct sp_remote sp_on_rank(struct sp_symmetric block, size_t rank);

// A part of a run. If it leaves the run, using it gives `SP_OUT_OF_BOUNDS`.
struct sp_remote sp_slice(struct sp_remote remote, size_t offset, size_t len);

// The rank that has the memory.
size_t sp_remote_rank(struct sp_remote remote);

// The bytes in a run.
size_t sp_remote_len(struct sp_remote remote);

// Allocates zeroed bytes on every rank, aligned to 64. Each rank calls it with the same size.
sp_status sp_alloc(struct sp_context *cx, size_t len, struct sp_symmetric *block);

// Frees a symmetric allocation. Each rank calls it. Pointers to it then give `SP_STALE`.
sp_status sp_free(struct sp_context *cx, struct sp_symmetric block);

// Allocates zeroed bytes on this rank alone, aligned to 64.
sp_status sp_alloc_local(struct sp_context *cx, size_t len, struct sp_remote *block);

// Frees what `sp_alloc_local` gave.
sp_status sp_free_local(struct sp_context *cx, struct sp_remote block);

// Gives the address of this rank's own writable memory, or of a segment that is mapped here. Order
// its use against peers' with a barrier, a signal or a message.
// In this rank's own segment, only live blocks are accessible there, and only until it finishes.
sp_status sp_address(struct sp_context *cx, struct sp_remote at, void **address);

// Opens memory to peers' gets, and to their puts if it is `writable`. It has to stay valid until
// `sp_withdraw` has succeeded. Order your own use of it as for `sp_address`.
sp_status sp_expose(struct sp_client *client,
                    const void *memory,
                    size_t len,
                    bool writable,
                    struct sp_exposure *exposure);

// Closes exposed memory, and polls until no peer can reach it. After an error, call it again.
sp_status sp_withdraw(struct sp_context *cx, struct sp_exposure *exposure);

#if defined(SP_LINUX)
// For the inline calls alone: sends a request without arguments if its ring is known to have room.
// It leaves all else to `sp_send`, by giving `SP_WOULD_BLOCK`.
sp_status sp_send_at_once_(struct sp_context *cx,
                           struct sp_endpoint to,
                           uint16_t number,
                           const void *payload,
                           size_t len);
#endif

// Sends an `SP_PLAIN` request, and polls while there is no room. Requests between two endpoints run
// in order. If the target cannot run one, the error comes from a later poll.
sp_status sp_send(struct sp_context *cx,
                  struct sp_endpoint to,
                  const struct sp_message *message);

// As `sp_send`, but gives `SP_WOULD_BLOCK` instead of waiting.
sp_status sp_try_send(struct sp_context *cx,
                      struct sp_endpoint to,
                      const struct sp_message *message);

// Sends an `SP_LONG` request: a payload of any size lands in the target's memory.
sp_status sp_send_long(struct sp_context *cx,
                       struct sp_endpoint to,
                       const struct sp_message *message,
                       struct sp_remote destination);

// Sends an `SP_STREAM` request: a payload of any size reaches its handler in ordered pieces.
sp_status sp_send_stream(struct sp_context *cx,
                         struct sp_endpoint to,
                         const struct sp_message *message);

#if defined(SP_LINUX)
// Gives `each` what the agent has logged since the last call, and at first all that the ring still
// holds. It never waits.
sp_status sp_read_log(struct sp_client *client,
                      void (*each)(void *user, const struct sp_log_entry *entry),
                      void *user);
#endif

#if defined(SP_LINUX)
// Writes the agent's last crash, from this start or an earlier one, as `snprintf` would, and gives
// its whole length. That is zero if there is none, or if the client has joined no window.
size_t sp_last_crash(struct sp_client *client, char *text, size_t len);
#endif

#if defined(SP_LINUX)
// Likewise writes what `standpipe window inspect` would print of the client's window.
size_t sp_inspect_window(struct sp_client *client, char *text, size_t len);
#endif

// Changes a set-up so that packets carry its window. Call it once, before
// `sp_agent_open`. `memory` is then the agent's own RAM, and `ring`, `clean` and
// `invalidate` are not called. It gives `SP_INVALID` unless `memory` is at a multiple of 64 bytes, and
// packets have at least 64.
sp_status sp_agent_use_packets(struct sp_agent_setup *setup,
                               struct sp_packet_link *link,
                               const struct sp_packet_hooks *hooks);

// The same before `sp_window_open`, whose `write` and `read` are not called either. It also gives
// `SP_INVALID` for `maps_segments`.
sp_status sp_window_use_packets(struct sp_window_setup *setup,
                                struct sp_packet_link *link,
                                const struct sp_packet_hooks *hooks);

// Takes a packet that has arrived. It never waits or sends, so an interrupt can call it, one packet at
// a time. Afterwards end the agent's sleep, or call `sp_window_doorbell`. An empty packet says that the
// channel has closed. It gives `SP_INVALID` for a zeroed link that is not in use yet.
sp_status sp_packet_link_deliver(struct sp_packet_link *link,
                                 const void *packet,
                                 size_t len);

// The nanoseconds after which an agent that sleeps in a way of its own has to poll again, as the
// channel is full, or else `SP_FOREVER`.
uint64_t sp_packet_link_retry_after(struct sp_packet_link *link);

// Pins this rank's own memory. The registration is cached, so call `sp_invalidate` before that
// memory is freed or unmapped.
sp_status sp_pin_local(struct sp_context *cx,
                       const void *memory,
                       size_t len,
                       bool writable,
                       sp_miss miss,
                       struct sp_pin *pin);

// Pins memory from the prepinned allowance, until it is invalidated.
sp_status sp_prepin(struct sp_client *client, const void *memory, size_t len, bool writable);

// Pins another rank's exposed memory. A miss polls until that rank's context 0 has answered.
sp_status sp_pin_remote(struct sp_context *cx,
                        struct sp_remote range,
                        sp_miss miss,
                        struct sp_pin *pin);

// Starts a remote pin. Unless this fails, `done` runs once from a later poll, as a handler would.
// It gets an error and null, or a pin to release or to copy and keep. This polls while there is no
// room for the request, so an interrupt cannot call it.
sp_status sp_start_pin(struct sp_context *cx,
                       struct sp_remote range,
                       void (*done)(sp_status status, struct sp_pin *pin, void *user),
                       void *user);

// Gives the I/O address of the first byte of a pin's `region`, with `sp_io_pinner` or a `dma` device.
sp_status sp_io_address(const struct sp_pin *pin,
                        uint64_t *address);

// Ends a pin, whose registration stays cached. Any thread, interrupt, handler or hook may call it.
sp_status sp_release(struct sp_client *client, struct sp_pin *pin);

// Marks the registrations that overlap a range, which are then never hit again. It calls no hook,
// so an interrupt or a hook may call it.
sp_status sp_invalidate(struct sp_client *client, const void *memory, size_t len);

// Unpins what is invalid and not held.
sp_status sp_reap(struct sp_client *client);

// Describes this rank's cache.
sp_status sp_pin_usage(struct sp_client *client, struct sp_usage *usage);

#if defined(SP_LINUX)
// Gives a descriptor for `poll` or `epoll`. After `sp_arm`, it becomes readable when the context has
// to be polled. It is the library's, and is closed by `sp_finish` or `sp_close`.
sp_status sp_readiness(struct sp_context *cx,
                       int *descriptor);
#endif

#if defined(SP_LINUX)
// Polls once more, and says whether to wait for the descriptor. If not, something has happened: look
// at what you are waiting for, and call `sp_poll`. Any other call on the context undoes the arming.
sp_status sp_arm(struct sp_context *cx,
                 bool *should_wait);
#endif

// Combines the members' `count` elements, one by one, into the root's. The others' are unchanged.
sp_status sp_reduce(struct sp_context *cx,
                    const struct sp_team *team,
                    size_t root,
                    const struct sp_operator *how,
                    void *data,
                    size_t count);

// Starts an `sp_reduce`, and never waits.
sp_status sp_start_reduce(struct sp_context *cx,
                          const struct sp_team *team,
                          size_t root,
                          const struct sp_operator *how,
                          void *data,
                          size_t count,
                          struct sp_handle *handle);

// As `sp_reduce`, into every member's. All get the same bits.
sp_status sp_all_reduce(struct sp_context *cx,
                        const struct sp_team *team,
                        const struct sp_operator *how,
                        void *data,
                        size_t count);

// Starts an `sp_all_reduce`, and never waits.
sp_status sp_start_all_reduce(struct sp_context *cx,
                              const struct sp_team *team,
                              const struct sp_operator *how,
                              void *data,
                              size_t count,
                              struct sp_handle *handle);

// Combines, one by one and in order of rank, the `count` elements of the members up to this one.
sp_status sp_scan(struct sp_context *cx,
                  const struct sp_team *team,
                  const struct sp_operator *how,
                  const void *from,
                  void *into,
                  size_t count);

// Starts an `sp_scan`, and never waits.
sp_status sp_start_scan(struct sp_context *cx,
                        const struct sp_team *team,
                        const struct sp_operator *how,
                        const void *from,
                        void *into,
                        size_t count,
                        struct sp_handle *handle);

// As `sp_scan`, without this member's own. Member 0's `into` stays as it is.
sp_status sp_exclusive_scan(struct sp_context *cx,
                            const struct sp_team *team,
                            const struct sp_operator *how,
                            const void *from,
                            void *into,
                            size_t count);

// Starts an `sp_exclusive_scan`, and never waits.
sp_status sp_start_exclusive_scan(struct sp_context *cx,
                                  const struct sp_team *team,
                                  const struct sp_operator *how,
                                  const void *from,
                                  void *into,
                                  size_t count,
                                  struct sp_handle *handle);

// Combines the members' `from`, element by element. The result has a block of `into_count` elements
// for each member, which becomes its `into`.
sp_status sp_reduce_scatter(struct sp_context *cx,
                            const struct sp_team *team,
                            const struct sp_operator *how,
                            const void *from,
                            size_t from_count,
                            void *into,
                            size_t into_count);

// Starts an `sp_reduce_scatter`, and never waits.
sp_status sp_start_reduce_scatter(struct sp_context *cx,
                                  const struct sp_team *team,
                                  const struct sp_operator *how,
                                  const void *from,
                                  size_t from_count,
                                  void *into,
                                  size_t into_count,
                                  struct sp_handle *handle);

// Puts the nth byte of `local`, within `data`, to the nth of `remote`, within `to`. A null `local`
// is all of the data, and a null `remote` is the front of the run.
sp_status sp_put_shaped(struct sp_context *cx,
                        struct sp_remote to,
                        const struct sp_layout *remote,
                        const void *data,
                        size_t len,
                        const struct sp_layout *local);

// As `sp_put_shaped`, the other way.
sp_status sp_get_shaped(struct sp_context *cx,
                        struct sp_remote from,
                        const struct sp_layout *remote,
                        void *into,
                        size_t len,
                        const struct sp_layout *local);

// What a code means, as a constant string.
const char *sp_status_text(sp_status status);

// Makes a team of the members that give each colour, ranked by key. Every member calls it.
sp_status sp_team_split(struct sp_context *cx,
                        const struct sp_team *parent,
                        uint32_t colour,
                        int32_t key,
                        struct sp_team *team);

// Makes a team of the listed members. Every member calls it, with the list that it is in or with
// an empty one.
sp_status sp_team_create(struct sp_context *cx,
                         const struct sp_team *parent,
                         const size_t *members,
                         size_t count,
                         struct sp_team *team);

// Gives a member's rank in the job.
sp_status sp_team_to_job(struct sp_context *cx,
                         const struct sp_team *team,
                         size_t member,
                         size_t *rank);

// Gives up this rank's place in a team, alone.
sp_status sp_team_free(struct sp_context *cx, const struct sp_team *team);

// Copies to remote memory, and returns once the data is there.
sp_status sp_put(struct sp_context *cx, struct sp_remote to, const void *data, size_t len);

// As `sp_put`, but returns once the data is reusable. `sp_flush` completes it.
sp_status sp_put_unflushed(struct sp_context *cx,
                           struct sp_remote to,
                           const void *data,
                           size_t len);

// As `sp_put`, and then adds to a `uint32_t` on the same rank.
sp_status sp_put_signal(struct sp_context *cx,
                        struct sp_remote to,
                        const void *data,
                        size_t len,
                        struct sp_remote word,
                        uint32_t add);

// Waits until signals or atomics have made a `uint32_t` of this rank's at least `least`.
sp_status sp_wait_signal(struct sp_context *cx, struct sp_remote word, uint32_t least);

// Copies from remote memory.
sp_status sp_get(struct sp_context *cx, struct sp_remote from, void *into, size_t len);

// Starts a put, and never waits.
sp_status sp_start_put(struct sp_context *cx,
                       struct sp_remote to,
                       const void *data,
                       size_t len,
                       struct sp_handle *handle);

// Starts a get, and never waits.
sp_status sp_start_get(struct sp_context *cx,
                       struct sp_remote from,
                       void *into,
                       size_t len,
                       struct sp_handle *handle);

// At each target, orders this context's earlier puts and atomics before its later ones.
sp_status sp_fence(struct sp_context *cx);

// Waits until this context's transfers and atomics have completed, and its messages have left.
sp_status sp_flush(struct sp_context *cx);

// Each member's `len` bytes go to the root's `into`, one after another in order of rank. `received`
// gets a length for each member. The others' `into` and `received` are ignored. If they do not fit in
// `room` bytes, none moves, and every member gets `SP_TOO_SMALL`.
sp_status sp_gather_uneven(struct sp_context *cx,
                           const struct sp_team *team,
                           size_t root,
                           const void *from,
                           size_t len,
                           void *into,
                           size_t room,
                           size_t *received);

// Starts an `sp_gather_uneven`, and never waits.
sp_status sp_start_gather_uneven(struct sp_context *cx,
                                 const struct sp_team *team,
                                 size_t root,
                                 const void *from,
                                 size_t len,
                                 void *into,
                                 size_t room,
                                 size_t *received,
                                 struct sp_handle *handle);

// The root's `from` has a block for each member, one after another, with the lengths in `sent`. The
// others' `from` and `sent` are ignored. `received` gets the one length that came to `into`. If some
// block does not fit in its `room`, none moves, and every member gets `SP_TOO_SMALL`.
sp_status sp_scatter_uneven(struct sp_context *cx,
                            const struct sp_team *team,
                            size_t root,
                            const void *from,
                            const size_t *sent,
                            void *into,
                            size_t room,
                            size_t *received);

// Starts an `sp_scatter_uneven`, and never waits.
sp_status sp_start_scatter_uneven(struct sp_context *cx,
                                  const struct sp_team *team,
                                  size_t root,
                                  const void *from,
                                  const size_t *sent,
                                  void *into,
                                  size_t room,
                                  size_t *received,
                                  struct sp_handle *handle);

// As `sp_gather_uneven`, to every member.
sp_status sp_all_gather_uneven(struct sp_context *cx,
                               const struct sp_team *team,
                               const void *from,
                               size_t len,
                               void *into,
                               size_t room,
                               size_t *received);

// Starts an `sp_all_gather_uneven`, and never waits.
sp_status sp_start_all_gather_uneven(struct sp_context *cx,
                                     const struct sp_team *team,
                                     const void *from,
                                     size_t len,
                                     void *into,
                                     size_t room,
                                     size_t *received,
                                     struct sp_handle *handle);

// Each member scatters `from` by the lengths in `sent`, and gathers to `into` as in `sp_gather_uneven`.
sp_status sp_all_to_all_uneven(struct sp_context *cx,
                               const struct sp_team *team,
                               const void *from,
                               const size_t *sent,
                               void *into,
                               size_t room,
                               size_t *received);

// Starts an `sp_all_to_all_uneven`, and never waits.
sp_status sp_start_all_to_all_uneven(struct sp_context *cx,
                                     const struct sp_team *team,
                                     const void *from,
                                     const size_t *sent,
                                     void *into,
                                     size_t room,
                                     size_t *received,
                                     struct sp_handle *handle);

// After `SP_TOO_SMALL`, gives a member whose `room` was short, and the bytes that it needs. A member
// that was short hears of itself, so all can call again once those have grown their buffers.
sp_status sp_last_shortfall(struct sp_context *cx,
                            size_t *member,
                            size_t *needed);

// Gives the bytes of storage, and of shared memory, that `sp_window_open` needs. The macros at the
// top give constants that are enough.
sp_status sp_window_sizes(const struct sp_window_setup *setup, size_t *storage, size_t *memory);

// The same for `sp_window_open_with`.
sp_status sp_window_sizes_with(const struct sp_window_setup *setup,
                               const struct sp_protocol *const *protocols,
                               size_t count,
                               size_t *storage,
                               size_t *memory);

// Announces a new start of an agent that has every protocol. The storage is the library's until
// `sp_close`.
sp_status sp_window_open(const struct sp_window_setup *setup,
                         void *storage,
                         size_t len,
                         struct sp_window **window);

// As `sp_window_open`, with messages and only these other protocols. The linker drops the rest.
sp_status sp_window_open_with(const struct sp_window_setup *setup,
                              const struct sp_protocol *const *protocols,
                              size_t count,
                              void *storage,
                              size_t len,
                              struct sp_window **window);

// Puts a log behind the memory that `sp_window_sizes` gives, as `sp_agent_attach_log` does. Call it
// straight after the window is opened. On firmware, a panic or `sp_abort` is then recorded there.
sp_status sp_window_attach_log(struct sp_window *window,
                               struct sp_log *log,
                               size_t ring_bytes,
                               size_t record_bytes);

// Makes the window's one client. It gives `SP_WOULD_BLOCK` until the host has seen this side, so
// call it again now and then.
sp_status sp_window_client(struct sp_window *window, struct sp_client **client);

// Says that the host has rung, and wakes the contexts that sleep. An interrupt can call it.
sp_status sp_window_doorbell(struct sp_window *window);

// Shows the host that this side is running, as each poll does. An interrupt can call it.
sp_status sp_window_beat(struct sp_window *window);

// `sp_token_send` copies a message aside while there is no room for it.
const struct sp_protocol *sp_protocol_deferred(void);

// A segment and exposed memory, which the host can put to, get from and send long messages to.
const struct sp_protocol *sp_protocol_target(void);

// `sp_protocol_target`, and puts and gets of the agent's own, with signals and handles.
const struct sp_protocol *sp_protocol_transfers(void);

// Strided, indexed and vector transfers.
const struct sp_protocol *sp_protocol_shapes(void);

// Teams and their collectives. `sp_finish` then waits for the host.
const struct sp_protocol *sp_protocol_teams(void);

// Remote atomics.
const struct sp_protocol *sp_protocol_atomics(void);

// Allocation in the segment.
const struct sp_protocol *sp_protocol_heap(void);

// A pinner, and pins.
const struct sp_protocol *sp_protocol_firehose(void);

#ifdef __cplusplus
}  // extern "C"
#endif  // __cplusplus

// A context's view of the segments that are mapped here, and the steps of an access through it.
// Names that end in `_` are for this header alone. The structs are those of
// core/src/protocols/memory/segments.rs, and the steps are those of core/src/blocks/copy/fences.rs.
// ThreadSanitizer knows no fences, so it gets the library's calls.
#ifdef __has_feature
#if __has_feature(thread_sanitizer)
#define SP_SANITIZED_
#endif
#endif
#if !defined(SP_NO_INLINE) && !defined(__SANITIZE_THREAD__) && !defined(SP_SANITIZED_) && \
    defined(__GNUC__) && defined(__linux__) && \
    defined(__LP64__) && (defined(__x86_64__) || defined(__aarch64__))
#define SP_VIEW_

// Unlike a static function, this can be used in a program's own inline functions.
#define SP_INLINE_ extern __inline__ __attribute__((__gnu_inline__, __always_inline__))
// A plain hint means one in ten, and after ten of those the compiler would favour the library's call.
#if __GNUC__ >= 9 || (defined(__clang__) && __clang_major__ >= 11)
#define SP_RARELY_(condition) __builtin_expect_with_probability(!!(condition), 0, 0.9999)
#else
#define SP_RARELY_(condition) __builtin_expect(!!(condition), 0)
#endif
#ifdef __cplusplus
#define SP_CAST_(type, value) static_cast<type>(value)
#else
#define SP_CAST_(type, value) ((type)(value))
#endif

enum { SP_NEAR_ = 32, SP_SLOTS_ = 1 << 17, SP_ALARM_ = 1 << 30 };
enum { SP_LOAD_ = 1, SP_SWAP_ = 2, SP_CAS_ = 4, SP_ADD_ = 8, SP_AND_ = 0x80, SP_OR_ = 0x100, SP_XOR_ = 0x200 };

struct sp_generations_ {
  // It has `SP_ALARM_` if the rank may be dead.
  uint32_t alarm;
  uint32_t other[15];
  // A block is live while the slot that its generation names has that generation.
  uint32_t slots[SP_SLOTS_];
};

struct sp_segment_ {
  unsigned char *start;
  size_t len;
  const struct sp_generations_ *generations;
  // A word that starts below this is inside. It is zero while only the library may reach the rank.
  uint64_t limit;
  uint64_t other[3];
  // Not zero while a context of the rank may be asleep on a word. Null means that it always may.
  const uint32_t *watchers;
  bool has_atomics;
};

struct sp_view_ {
  // The segments of `centred_count` ranks around this one, from `centred_first`.
  struct sp_segment_ *centred;
  uint32_t centred_first, centred_count;
  size_t *atomics;
  struct sp_segment_ first[SP_NEAR_];
  // Twice the puts since the last full fence, or odd if it was due for another reason.
  uint64_t unfenced_puts;
  uint64_t fenced_puts, gets;
};

// The library has the same hash of its own structs. The first term counts changes of meaning.
#define SP_MIX_(hash, term) (((hash) * 257 + (term)) % 1000000007)
#define SP_MIX4_(hash, a, b, c, d) SP_MIX_(SP_MIX_(SP_MIX_(SP_MIX_(hash, a), b), c), d)
enum {
  SP_TABLE_LAYOUT_ = SP_MIX4_(UINT64_C(1), SP_NEAR_, SP_ALARM_, offsetof(struct sp_generations_, slots),
                              sizeof(struct sp_generations_)),
  SP_RANGE_LAYOUT_ = SP_MIX4_(UINT64_C(0) + SP_TABLE_LAYOUT_, offsetof(struct sp_segment_, start),
                              offsetof(struct sp_segment_, generations), offsetof(struct sp_segment_, limit),
                              offsetof(struct sp_segment_, watchers)),
  SP_SEGMENT_LAYOUT_ = SP_MIX4_(UINT64_C(0) + SP_RANGE_LAYOUT_, offsetof(struct sp_segment_, has_atomics),
                                sizeof(struct sp_segment_), offsetof(struct sp_view_, centred),
                                offsetof(struct sp_view_, centred_first)),
  SP_RANKS_LAYOUT_ = SP_MIX4_(UINT64_C(0) + SP_SEGMENT_LAYOUT_, offsetof(struct sp_view_, centred_count),
                              offsetof(struct sp_view_, atomics), offsetof(struct sp_view_, first),
                              offsetof(struct sp_view_, unfenced_puts)),
  SP_VIEW_LAYOUT_ = SP_MIX_(SP_MIX_(UINT64_C(0) + SP_RANKS_LAYOUT_, offsetof(struct sp_view_, fenced_puts)),
                            offsetof(struct sp_view_, gets))
};

typedef uint16_t __attribute__((__may_alias__)) sp_u16_;
typedef uint32_t __attribute__((__may_alias__)) sp_u32_;
typedef uint64_t __attribute__((__may_alias__)) sp_u64_;

// The thread pointer, which tells live threads apart.
SP_INLINE_ uintptr_t sp_thread_(void) {
  uintptr_t thread;
#ifdef __x86_64__
  __asm__("mov{q %%fs:0, %0| %0, qword ptr fs:0}" : "=r"(thread));
#else
  __asm__("mrs %0, tpidr_el0" : "=r"(thread));
#endif
  return thread;
}

SP_INLINE_ struct sp_segment_ *sp_segment_of_(struct sp_view_ *view, uint32_t rank) {
  if (SP_RARELY_(rank >= SP_NEAR_)) {
    uint32_t place = rank - view->centred_first;
    return place < view->centred_count ? &view->centred[place] : NULL;
  }
  return &view->first[rank];
}

// The address of an aligned word of 1, 2, 4 or 8 bytes in a live block, or null for the library to
// decide. `segment` can be null.
SP_INLINE_ void *sp_word_at_(const struct sp_segment_ *segment, uint32_t generation, uint64_t offset, size_t len) {
  const struct sp_generations_ *table;
  uint32_t stale;
  if (SP_RARELY_(!segment) || SP_RARELY_(offset >= segment->limit) || SP_RARELY_(offset & (len - 1))) return NULL;
  table = segment->generations;
  stale = __atomic_load_n(table->slots + generation % SP_SLOTS_, __ATOMIC_RELAXED) ^ generation;
  if (SP_RARELY_(stale | (__atomic_load_n(&table->alarm, __ATOMIC_RELAXED) & SP_ALARM_))) return NULL;
  if (!segment->start) __builtin_unreachable();
  return segment->start + offset;
}

// A word in the program's memory, at any alignment. The assembly hides the object, or the compiler
// would warn of the lengths that it does not have.
SP_INLINE_ uint64_t sp_read_(const void *from, size_t len) {
  uint64_t bits = 0;
  if (!__builtin_constant_p(len)) __asm__("" : "+r"(from));
  if (len == 8) __builtin_memcpy(&bits, from, 8);
  else if (len == 4) __builtin_memcpy(&bits, from, 4);
  else if (len == 2) __builtin_memcpy(&bits, from, 2);
  else __builtin_memcpy(&bits, from, 1);
  return bits;
}

SP_INLINE_ void sp_write_(void *to, uint64_t bits, size_t len) {
  if (!__builtin_constant_p(len)) __asm__("" : "+r"(to));
  if (len == 8) __builtin_memcpy(to, &bits, 8);
  else if (len == 4) __builtin_memcpy(to, &bits, 4);
  else if (len == 2) __builtin_memcpy(to, &bits, 2);
  else __builtin_memcpy(to, &bits, 1);
}

// Keeps a load from passing the puts that have completed.
SP_INLINE_ void sp_before_get_(struct sp_view_ *view) {
  if (SP_RARELY_(view->unfenced_puts)) {
    view->fenced_puts += view->unfenced_puts / 2;
    view->unfenced_puts = 0;
    // Its partner is the same fence in a peer that puts and then gets.
    __atomic_thread_fence(__ATOMIC_SEQ_CST);
  }
}

// A put. Unless it `completes`, a flush does that.
SP_INLINE_ void sp_store_(struct sp_view_ *view, void *at, const void *data, size_t len, bool completes) {
  uint64_t bits = sp_read_(data, len);
  if (len == 8) __atomic_store_n(SP_CAST_(sp_u64_ *, at), bits, __ATOMIC_RELAXED);
  else if (len == 4) __atomic_store_n(SP_CAST_(sp_u32_ *, at), SP_CAST_(uint32_t, bits), __ATOMIC_RELAXED);
  else if (len == 2) __atomic_store_n(SP_CAST_(sp_u16_ *, at), SP_CAST_(uint16_t, bits), __ATOMIC_RELAXED);
  else __atomic_store_n(SP_CAST_(unsigned char *, at), SP_CAST_(unsigned char, bits), __ATOMIC_RELAXED);
  if (completes) {
    // Its partner is the acquire after a get or an atomic.
    __atomic_thread_fence(__ATOMIC_RELEASE);
    view->unfenced_puts += 2;
  } else {
    view->fenced_puts++;
  }
}

// The load of a get, or of an atomic.
SP_INLINE_ uint64_t sp_load_bits_(struct sp_view_ *view, void *at, size_t len) {
  uint64_t bits;
  sp_before_get_(view);
  if (len == 8) bits = __atomic_load_n(SP_CAST_(sp_u64_ *, at), __ATOMIC_RELAXED);
  else if (len == 4) bits = __atomic_load_n(SP_CAST_(sp_u32_ *, at), __ATOMIC_RELAXED);
  else if (len == 2) bits = __atomic_load_n(SP_CAST_(sp_u16_ *, at), __ATOMIC_RELAXED);
  else bits = __atomic_load_n(SP_CAST_(unsigned char *, at), __ATOMIC_RELAXED);
  // Its partner is the release after a put.
  __atomic_thread_fence(__ATOMIC_ACQUIRE);
  return bits;
}

// A get.
SP_INLINE_ void sp_load_(struct sp_view_ *view, void *at, void *into, size_t len) {
  uint64_t bits = sp_load_bits_(view, at, len);
  view->gets++;
  sp_write_(into, bits, len);
}

#define SP_UPDATE_(type)                                                                     \
  type *word = SP_CAST_(type *, at), value = SP_CAST_(type, operand), seen = SP_CAST_(type, expected); \
  if (op == SP_ADD_) seen = __atomic_fetch_add(word, value, __ATOMIC_RELAXED);               \
  else if (op == SP_SWAP_) seen = __atomic_exchange_n(word, value, __ATOMIC_RELAXED);        \
  else if (op == SP_AND_) seen = __atomic_fetch_and(word, value, __ATOMIC_RELAXED);          \
  else if (op == SP_OR_) seen = __atomic_fetch_or(word, value, __ATOMIC_RELAXED);            \
  else if (op == SP_XOR_) seen = __atomic_fetch_xor(word, value, __ATOMIC_RELAXED);          \
  else __atomic_compare_exchange_n(word, &seen, value, false, __ATOMIC_RELAXED, __ATOMIC_RELAXED); \
  old = seen

// An atomic on 4 or 8 bytes of a segment that `has_atomics`, which gives the old bits. `op` is one of
// those above, and `SP_ADD_` is for integers. After any but `SP_LOAD_`, ask `sp_is_watched_`.
SP_INLINE_ uint64_t sp_apply_(struct sp_view_ *view, void *at, size_t len, uint32_t op, uint64_t operand,
                              uint64_t expected) {
  uint64_t old;
  if (op == SP_LOAD_) {
    old = sp_load_bits_(view, at, len);
  } else {
    // On x86 the update is a full fence by itself.
#ifndef __x86_64__
    sp_before_get_(view);
#endif
    if (len == 8) {
      SP_UPDATE_(sp_u64_);
    } else {
      SP_UPDATE_(sp_u32_);
    }
    // Its partners are the fences before a get, and before a watcher's sleep.
#ifdef __x86_64__
    __atomic_signal_fence(__ATOMIC_SEQ_CST);
#else
    __atomic_thread_fence(__ATOMIC_SEQ_CST);
#endif
  }
  __atomic_store_n(view->atomics, __atomic_load_n(view->atomics, __ATOMIC_RELAXED) + 1, __ATOMIC_RELAXED);
  return old;
}

// Whether the library has to wake the rank after an update.
SP_INLINE_ bool sp_is_watched_(const struct sp_segment_ *segment) {
  return SP_RARELY_(!segment->watchers || __atomic_load_n(segment->watchers, __ATOMIC_RELAXED));
}

#endif  // SP_VIEW_

// The calls below are macros too. They do the common case in place, with the library's checks, and
// leave all else to it, errors included. `(sp_put)(...)` and `&sp_put` name the library's function,
// and with SP_NO_INLINE defined there are no such macros.
#ifdef SP_VIEW_

// How every context starts: see capi/src/context/lease.rs. The lease has the ticket of the one thread
// that may use the view, or zero during a call.
struct sp_context_start_ {
  const uintptr_t *lease;
  struct sp_view_ *view;
};

// The view, if this thread may use it. A header of another layout works out other tickets, and so
// gets no further than the library's calls.
SP_INLINE_ struct sp_view_ *sp_view_of_(sp_context *cx) {
  struct sp_context_start_ *start = SP_CAST_(struct sp_context_start_ *, SP_CAST_(void *, cx));
  const uintptr_t *lease;
  if (SP_RARELY_(!cx)) return NULL;
  // Its partner is the release that grants the lease.
  lease = __atomic_load_n(&start->lease, __ATOMIC_ACQUIRE);
  if (SP_RARELY_(__atomic_load_n(lease, __ATOMIC_RELAXED) != sp_thread_() + SP_VIEW_LAYOUT_)) return NULL;
  if (!start->view) __builtin_unreachable();
  return start->view;
}

struct sp_access_ {
  struct sp_view_ *view;
  struct sp_segment_ *segment;
  void *at;
};

// Says whether the front of a run is a word that this thread can reach.
SP_INLINE_ bool sp_reach_(sp_context *cx, sp_remote run, size_t len, struct sp_access_ *it) {
  if (len != 8 && len != 4 && len != 2 && len != 1) return false;
  if (SP_RARELY_(len > run.bits[2]) || !(it->view = sp_view_of_(cx))) return false;
  it->segment = sp_segment_of_(it->view, SP_CAST_(uint32_t, run.bits[0]));
  it->at = sp_word_at_(it->segment, SP_CAST_(uint32_t, run.bits[0] >> 32), run.bits[1], len);
  return it->at != NULL;
}

// A pointer's words are its rank below its generation, its address, and its length. Making one anew
// for the library's call lets the original stay in registers.
SP_INLINE_ sp_remote sp_remote_(uint64_t block, uint64_t address, uint64_t len) {
  sp_remote run;
  run.bits[0] = block;
  run.bits[1] = address;
  run.bits[2] = len;
  return run;
}

#define SP_ANEW_(run) sp_remote_((run).bits[0], (run).bits[1], (run).bits[2])

SP_INLINE_ sp_remote sp_on_rank_(sp_symmetric block, size_t rank) {
  return sp_remote_(block.bits[0] >> 32 << 32 | (rank < UINT32_MAX ? rank : UINT32_MAX), block.bits[1], block.bits[2]);
}

SP_INLINE_ sp_remote sp_slice_(sp_remote run, size_t offset, size_t len) {
  const uint64_t nowhere = UINT64_C(1) << 63;
  if (SP_RARELY_(len > run.bits[2]) || SP_RARELY_(offset > run.bits[2] - len)) {
    if (len > SIZE_MAX - offset) len = SIZE_MAX - offset;
    if (offset + len > run.bits[2]) {
      return sp_remote_(run.bits[0], nowhere, len == 0 ? 1 : len < nowhere / 2 ? len : nowhere / 2);
    }
  }
  return sp_remote_(run.bits[0], run.bits[1] + offset, len);
}

SP_INLINE_ size_t sp_remote_rank_(sp_remote run) { return run.bits[0] & UINT32_MAX; }

SP_INLINE_ size_t sp_remote_len_(sp_remote run) { return run.bits[2]; }

SP_INLINE_ bool sp_try_put_(sp_context *cx, sp_remote to, const void *data, size_t len, bool completes) {
  struct sp_access_ it = {NULL, NULL, NULL};
  if (SP_RARELY_(!data) || !sp_reach_(cx, to, len, &it)) return false;
  sp_store_(it.view, it.at, data, len, completes);
  return true;
}

SP_INLINE_ sp_status sp_put_(sp_context *cx, sp_remote to, const void *data, size_t len) {
  return sp_try_put_(cx, to, data, len, true) ? SP_OK : sp_put(cx, SP_ANEW_(to), data, len);
}

SP_INLINE_ sp_status sp_put_unflushed_(sp_context *cx, sp_remote to, const void *data, size_t len) {
  return sp_try_put_(cx, to, data, len, false) ? SP_OK : sp_put_unflushed(cx, SP_ANEW_(to), data, len);
}

SP_INLINE_ sp_status sp_get_(sp_context *cx, sp_remote from, void *into, size_t len) {
  struct sp_access_ it = {NULL, NULL, NULL};
  if (SP_RARELY_(!into) || !sp_reach_(cx, from, len, &it)) return sp_get(cx, SP_ANEW_(from), into, len);
  sp_load_(it.view, it.at, into, len);
  return SP_OK;
}

// A domain's second word has the operations for which there is an instruction: 16 bits for words of
// 4 bytes, and 16 for words of 8. Each has this bit too if the domain releases.
enum { SP_RELEASES_ = 0x8000 };

SP_INLINE_ bool sp_try_atomic_of_(size_t len, sp_context *cx, uint64_t ops, sp_remote word, sp_op op,
                                  const void *operands, void *old) {
  struct sp_access_ it = {NULL, NULL, NULL};
  uint64_t operand = 0, expected = 0, bits;
  if (!(ops & op) || !sp_reach_(cx, word, len, &it) || SP_RARELY_(!it.segment->has_atomics)) return false;
  // The compiler has to forget the objects, which have the length of only one of the two calls.
  __asm__("" : "+r"(operands));
  if (op != SP_GET) operand = sp_read_(operands, len);
  if (op == SP_COMPARE_SWAP) {
    expected = operand;
    operand = sp_read_(SP_CAST_(const char *, operands) + len, len);
  }
  // Its partner is the acquire after a get or an atomic.
  if (ops & SP_RELEASES_) __atomic_thread_fence(__ATOMIC_RELEASE);
  bits = sp_apply_(it.view, it.at, len, op, operand, expected);
  if (op != SP_GET && sp_is_watched_(it.segment)) sp_wake_(cx, sp_remote_rank_(word));
  if (old) {
    __asm__("" : "+r"(old));
    sp_write_(old, bits, len);
  }
  return true;
}

SP_INLINE_ bool sp_try_atomic_(sp_context *cx, const sp_domain *domain, sp_remote word, sp_op op,
                               const void *operands, void *old) {
  if (op > SP_XOR || (op & (op - 1)) || SP_RARELY_(op != SP_GET && !operands)) return false;
  if (SP_RARELY_(!domain || domain->opaque[0] != SP_DOMAIN_MARK_)) return false;
  return sp_try_atomic_of_(8, cx, domain->opaque[1] >> 16, word, op, operands, old) ||
         sp_try_atomic_of_(4, cx, domain->opaque[1], word, op, operands, old);
}

SP_INLINE_ sp_status sp_fetch_(sp_context *cx, const sp_domain *domain, sp_remote word, sp_op op,
                               const void *operands, void *old) {
  if (old && sp_try_atomic_(cx, domain, word, op, operands, old)) return SP_OK;
  return sp_fetch(cx, domain, SP_ANEW_(word), op, operands, old);
}

SP_INLINE_ sp_status sp_update_(sp_context *cx, const sp_domain *domain, sp_remote word, sp_op op,
                                const void *operands) {
  if (sp_try_atomic_(cx, domain, word, op, operands, NULL)) return SP_OK;
  return sp_update(cx, domain, SP_ANEW_(word), op, operands);
}

// The parts of a message go in registers, as each store to the stack waits behind those to the ring.
SP_INLINE_ sp_status sp_send_by_(sp_status (*call)(sp_context *, sp_endpoint, const sp_message *), sp_context *cx,
                                 sp_endpoint to, const sp_message *message) {
  sp_message anew;
  if (SP_RARELY_(!message)) return call(cx, to, NULL);
  if (!message->arg_count) {
    const void *payload = message->payload;
    sp_status status;
    // As in `sp_read_`.
    if (!__builtin_constant_p(message->len)) __asm__("" : "+r"(payload));
    if (message->len == 8 && payload) status = sp_send_word_(cx, to, message->number, sp_read_(payload, 8));
    else status = sp_send_at_once_(cx, to, message->number, payload, message->len);
    if (!SP_RARELY_(status == SP_WOULD_BLOCK)) return status;
  }
  anew.number = message->number;
  anew.payload = message->payload;
  anew.len = message->len;
  anew.args = message->args;
  anew.arg_count = message->arg_count;
  return call(cx, to, &anew);
}

// They are variadic for the commas of compound literals.
#define sp_open(...) sp_open_for_(SP_VIEW_LAYOUT_, __VA_ARGS__)
#define sp_send(...) sp_send_by_(sp_send, __VA_ARGS__)
#define sp_try_send(...) sp_send_by_(sp_try_send, __VA_ARGS__)
#define sp_on_rank(...) sp_on_rank_(__VA_ARGS__)
#define sp_slice(...) sp_slice_(__VA_ARGS__)
#define sp_remote_rank(...) sp_remote_rank_(__VA_ARGS__)
#define sp_remote_len(...) sp_remote_len_(__VA_ARGS__)
#define sp_put(...) sp_put_(__VA_ARGS__)
#define sp_put_unflushed(...) sp_put_unflushed_(__VA_ARGS__)
#define sp_get(...) sp_get_(__VA_ARGS__)
#define sp_fetch(...) sp_fetch_(__VA_ARGS__)
#define sp_update(...) sp_update_(__VA_ARGS__)

#endif  // SP_VIEW_

#endif  /* STANDPIPE_H */
