// A host over RPMsg, through the C API. The constants are those of `protocol.rs`.
#define _DEFAULT_SOURCE
#include <fcntl.h>
#include <glob.h>
#include <linux/rpmsg.h>
#include <signal.h>
#include <standpipe.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "../c_host.h"

enum { ECHO, ECHOED, WHERE = 4, BUFFER };
enum { MEDIUM = 1024, BUFFER_BYTES = 32 << 10, WAIT_MS = 20000 };

static char sent[BUFFER_BYTES], answer[BUFFER_BYTES];
static bool has_answer;

static void take_answer(sp_token *token, const sp_arrival *arrival, void *user) {
    (void)token, (void)user;
    memcpy(answer, arrival->message.payload, arrival->message.len);
    has_answer = true;
}

static bool is_set(void *flag) { return *(bool *)flag; }
static bool is_up(void *own) { return sp_link_status(own) == SP_OK; }

static void ask(uint16_t number, size_t len) {
    has_answer = false;
    memset(answer, 0, sizeof answer);
    OK(sp_send(cx, (sp_endpoint){SP_AGENT, 0}, &(sp_message){number, sent, len, NULL, 0}));
    OK(sp_wait_until(cx, is_set, &has_answer));
}

static void exchange(void) {
    sp_remote buffer;
    for (size_t at = 0; at < sizeof sent; at++) sent[at] = (char)rand();
    ask(ECHO, MEDIUM);
    CHECK(memcmp(answer, sent, MEDIUM) == 0);
    ask(WHERE, 0);
    memcpy(&buffer, answer, sizeof buffer);
    OK(sp_put(cx, buffer, sent, sizeof sent));
    OK(sp_get(cx, buffer, answer, sizeof answer));
    CHECK(memcmp(answer, sent, sizeof sent) == 0);
}

static void start(void) {
    OK(sp_on(client, ECHOED, SP_PLAIN, take_answer, NULL));
    OK(sp_on(client, BUFFER, SP_PLAIN, take_answer, NULL));
    OK(sp_open(client, 0, &cx));
    OK(sp_set_timeout(cx, WAIT_MS * UINT64_C(1000000)));
    exchange();
}

static void finish(void) {
    OK(sp_finish(cx));
    OK(sp_close(client));
    cx = NULL;
}

static void set_state(const char *state) {
    FILE *file = fopen("/sys/class/remoteproc/remoteproc0/state", "w");
    CHECK(file && fputs(state, file) >= 0 && fclose(file) == 0);
}

static void survive_restart(void) {
    has_answer = false;
    set_state("stop");
    CHECK(sp_wait_until(cx, is_set, &has_answer) == SP_PEER_LOST);
    set_state("start");
    OK(sp_wait_until(cx, is_up, client));
    exchange();
}

static void refuse_second_opener(const sp_channel *channel) {
    sp_client *second;
    char text[300], holder[40];
    CHECK(sp_init_channel(NULL, channel, &second) == SP_BUSY);
    sp_last_error(NULL, text, sizeof text);
    snprintf(holder, sizeof holder, "process %d ", (int)getpid());
    CHECK(strstr(text, holder) != NULL);
}

// Finds the endpoint device with this local address.
static bool find_device(int local, char node[static 32]) {
    glob_t found;
    CHECK(glob("/sys/class/rpmsg/*/src", 0, NULL, &found) == 0);
    node[0] = 0;
    for (size_t at = 0; at < found.gl_pathc; at++) {
        int address, number;
        FILE *file = fopen(found.gl_pathv[at], "r");
        CHECK(file && fscanf(file, "%d", &address) == 1 && fclose(file) == 0);
        CHECK(sscanf(found.gl_pathv[at], "/sys/class/rpmsg/rpmsg%d", &number) == 1);
        if (address == local) snprintf(node, 32, "/dev/rpmsg%d", number);
    }
    globfree(&found);
    return node[0] != 0;
}

// The library leaves the program's device alone. After a restart it makes its like, and destroys that.
static void use_device_of_program(void) {
    char node[32];
    struct rpmsg_endpoint_info own = {.name = "own", .src = 77, .dst = 32};
    int control = open("/dev/rpmsg_ctrl0", O_RDWR);
    CHECK(control >= 0 && ioctl(control, RPMSG_CREATE_EPT_IOCTL, &own) == 0 && close(control) == 0);
    for (int restarts = 0; restarts < 2; restarts++) {
        CHECK(find_device(77, node));
        OK(sp_init_channel(NULL, &(sp_channel){.rpmsg = node}, &client));
        start();
        if (restarts) survive_restart();
        CHECK(find_device(77, node));
        finish();
    }
    CHECK(!find_device(77, node));
}

int main(void) {
    sp_channel motor = {.rpmsg = "motor", .rpmsg_wait_ms = WAIT_MS, .packet_bytes = 128};
    OK(sp_init_channel(NULL, &motor, &client));
    start();
    refuse_second_opener(&motor);
    survive_restart();
    finish();
    use_device_of_program();

    // The kernel's own device outlasts its opener, and a forked child does not keep it open.
    sp_channel raw = {.rpmsg = "rpmsg-raw", .rpmsg_wait_ms = WAIT_MS};
    OK(sp_init_channel(NULL, &raw, &client));
    pid_t child = fork();
    CHECK(child >= 0);
    if (child == 0) raise(SIGSTOP);
    CHECK(waitpid(child, NULL, WUNTRACED) == child);
    start();
    finish();
    OK(sp_init_channel(NULL, &raw, &client));
    CHECK(kill(child, SIGKILL) == 0);
    start();
    finish();

    sp_channel bell = {.rpmsg = "bell", .rpmsg_wait_ms = WAIT_MS};
    sp_window_file window = {.path = "/dev/shm/rpmsg-window", .len = 1 << 20, .doorbell_channel = &bell};
    OK(sp_init_window(NULL, &window, &client));
    start();
    finish();
    puts("C: messages, puts and gets, a restart, a second opener, a fork and a doorbell");
    return 0;
}
