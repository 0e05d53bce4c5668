/* Two pinned processes with a UCP endpoint to each other. */
#pragma once

#include <err.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <ucp/api/ucp.h>
#include <unistd.h>

#include "measure.h"

#define CHECK(call) check_status(call, #call)

/* A stalled or orphaned rank would otherwise spin for ever. */
#define DEADLINE_SECONDS 20
#define MAX_SETUP_BYTES 65536
/* A waiting rank may be serving timed gets, which system calls would delay. */
#define POLLS_PER_SOCKET_CHECK 100000

static int rank;
static int setup_socket;
static ucp_context_h context;
static ucp_worker_h worker;
static ucp_ep_h peer;

static inline void check_status(ucs_status_t status, const char *what)
{
    if (status != UCS_OK)
        errx(1, "rank %d: %s: %s", rank, what, ucs_status_string(status));
}

/* Makes progress until the operation that returned `request` is complete. */
static inline void complete(ucs_status_ptr_t request)
{
    if (request == NULL)
        return;
    if (UCS_PTR_IS_ERR(request))
        CHECK(UCS_PTR_STATUS(request));
    ucs_status_t status;
    while ((status = ucp_request_check_status(request)) == UCS_INPROGRESS)
        ucp_worker_progress(worker);
    ucp_request_free(request);
    CHECK(status);
}

/* Swaps set-up data with the other rank. The result lasts until the next call. */
static void *exchange(const void *mine, size_t length)
{
    static _Alignas(8) char theirs[MAX_SETUP_BYTES];
    if (send(setup_socket, mine, length, 0) < 0)
        err(1, "send");
    ssize_t received;
    while ((received = recv(setup_socket, theirs, sizeof theirs, MSG_DONTWAIT)) < 0)
        for (int i = 0; i < POLLS_PER_SOCKET_CHECK; i++)
            ucp_worker_progress(worker);
    if (received == 0)
        errx(1, "rank %d: the other rank has gone", rank);
    return theirs;
}

static void meet(void)
{
    exchange("", 1);
}

/* Allocates memory that the other rank can map. */
static void *allocate_shared(size_t length, ucp_mem_h *handle)
{
    ucp_mem_map_params_t params = {
        .field_mask = UCP_MEM_MAP_PARAM_FIELD_LENGTH | UCP_MEM_MAP_PARAM_FIELD_FLAGS,
        .length = length,
        .flags = UCP_MEM_MAP_ALLOCATE,
    };
    ucp_mem_attr_t attributes = {.field_mask = UCP_MEM_ATTR_FIELD_ADDRESS};
    CHECK(ucp_mem_map(context, &params, handle));
    CHECK(ucp_mem_query(*handle, &attributes));
    return attributes.address;
}

/* Offers this rank's memory, and returns the address of the other's, with its key. */
static inline uint64_t exchange_memory(void *memory, ucp_mem_h handle, ucp_rkey_h *remote_key)
{
    uint64_t remote = *(uint64_t *)exchange(&(uint64_t){(uintptr_t)memory}, sizeof remote);
    void *key;
    size_t key_length;
    CHECK(ucp_rkey_pack(context, handle, &key, &key_length));
    CHECK(ucp_ep_rkey_unpack(peer, exchange(key, key_length), remote_key));
    ucp_rkey_buffer_release(key);
    return remote;
}

static void fork_ranks(void)
{
    int sockets[2];
    if (socketpair(AF_UNIX, SOCK_SEQPACKET, 0, sockets) != 0)
        err(1, "socketpair");
    pid_t child = fork();
    if (child < 0)
        err(1, "fork");
    rank = child == 0;
    if (rank == 1)
        prctl(PR_SET_PDEATHSIG, SIGKILL);
    alarm(DEADLINE_SECONDS);
    setup_socket = sockets[rank];
    close(sockets[!rank]);
    pin_to_allowed_core(rank);
}

static void start_pair(uint64_t features)
{
    /* Left to itself, UCX also opens every network interface. */
    setenv("UCX_TLS", "posix,self", 0);
    fork_ranks();

    ucp_params_t params = {.field_mask = UCP_PARAM_FIELD_FEATURES, .features = features};
    CHECK(ucp_init(&params, NULL, &context));
    ucp_worker_params_t worker_params = {
        .field_mask = UCP_WORKER_PARAM_FIELD_THREAD_MODE,
        .thread_mode = UCS_THREAD_MODE_SINGLE,
    };
    CHECK(ucp_worker_create(context, &worker_params, &worker));

    ucp_worker_attr_t own = {.field_mask = UCP_WORKER_ATTR_FIELD_ADDRESS};
    CHECK(ucp_worker_query(worker, &own));
    ucp_ep_params_t endpoint_params = {
        .field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS,
        .address = exchange(own.address, own.address_length),
    };
    CHECK(ucp_ep_create(worker, &endpoint_params, &peer));
    ucp_worker_release_address(worker, own.address);
    complete(ucp_ep_flush_nbx(peer, &(ucp_request_param_t){0}));
    meet();
}

/* Returns only if the other rank's checks passed too. Exiting frees UCX's segments. */
static void finish_pair(void)
{
    meet();
    if (rank == 1)
        exit(0);
    int status;
    if (wait(&status) < 0 || status != 0)
        errx(1, "rank 1 failed");
}
