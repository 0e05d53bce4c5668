// The hosts of `host/`, through the C API. The constants are those of `protocol.rs`.
#define _DEFAULT_SOURCE
#include <standpipe.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "../c_host.h"

enum scene { MSI_X, SECOND_VECTOR, MSI, INTX, UIO_PLATFORM, UIO_PCI, MAPPED_SEGMENTS };
enum { COMMAND, DONE };
enum { PAUSE, COPY, PIN, POKE };
enum { WINDOW_BYTES = 64 << 10, PAGE = 4096, BYTES = 34 * 4000, DOORBELL = 12, EDU_STATUS = 0x20 };

typedef struct {
    uint64_t kind, number;
    sp_remote from, to;
} command;

static const sp_access ENABLE[] = {{SP_SET_BITS, EDU_STATUS, 0x80}};
static const sp_access CLEAR[] = {{SP_WRITE, 0x64, ~0u}, {SP_READ, 0x24, 0}};

static uint64_t answer;
static bool has_answer;

static bool says(const char *phrase) {
    char text[300];
    sp_last_error(NULL, text, sizeof text);
    return strstr(text, phrase) != NULL;
}

static void take_answer(sp_token *token, const sp_arrival *arrival, void *user) {
    (void)token, (void)user;
    memcpy(&answer, arrival->message.payload, sizeof answer);
    has_answer = true;
}

static bool is_set(void *flag) { return *(bool *)flag; }

static void join(const sp_config *config, const sp_device_window *window) {
    OK(sp_init_device(config, window, &client));
    OK(sp_on(client, DONE, SP_PLAIN, take_answer, NULL));
    OK(sp_open(client, 0, &cx));
}

static uint64_t ask(command what) {
    sp_message message = {.number = COMMAND, .payload = &what, .len = sizeof what};
    OK(sp_send(cx, (sp_endpoint){SP_AGENT, 0}, &message));
    OK(sp_wait_until(cx, is_set, &has_answer));
    has_answer = false;
    return answer;
}

// The agent never finishes, and serves the next host.
static void leave(void) {
    cx = NULL;
    OK(sp_close(client));
}

// The guest has two processors.
static unsigned count(const char *interrupt) {
    FILE *table = fopen("/proc/interrupts", "r");
    char line[300] = "";
    unsigned first, second;
    while (!strstr(line, interrupt)) CHECK(fgets(line, sizeof line, table) != NULL);
    CHECK(sscanf(line, "%*s %u %u", &first, &second) == 2 && fclose(table) == 0);
    return first + second;
}

static void check_doorbell(const sp_device_window *window, const char *interrupt) {
    join(NULL, window);
    unsigned before = count(interrupt), rounds = 0, idle = 0;
    while (count(interrupt) < before + 5) {
        CHECK(++rounds < 40);
        ask((command){.kind = PAUSE, .number = 20 * rounds});
    }
    OK(sp_set_timeout(cx, 300 * 1000 * 1000));
    // The first wait may take a ring that was on its way.
    for (int wait = 0; wait < 2; wait++) {
        unsigned at_first = count(interrupt);
        CHECK(sp_wait_until(cx, is_set, &has_answer) == SP_TIMED_OUT);
        idle = count(interrupt) - at_first;
    }
    OK(sp_set_timeout(cx, SP_FOREVER));
    unsigned all = count(interrupt) - before;
    printf("in C, %s: %u interrupts for %u answers, and %u while idle\n", interrupt, all, rounds, idle);
    CHECK(idle == 0 && all <= 2 * rounds + 10);
    leave();
}

static sp_vfio *open_device(const char *address) {
    sp_vfio *device;
    OK(sp_vfio_open(address, &device));
    return device;
}

// It lasts until the next call.
static sp_accesses ring_of(enum scene scene, size_t offset) {
    static sp_access ring;
    ring = (sp_access){SP_WRITE, offset, 1u << 16 | scene};
    return (sp_accesses){&ring, 1};
}

static sp_device_window in_bar(sp_vfio *card, enum scene scene) {
    return (sp_device_window){
        .memory = {.vfio = card, .bar = 2, .offset = scene * 2 * WINDOW_BYTES + 0x400, .len = WINDOW_BYTES},
        .pci_interrupt = SP_MSI_X,
        .vector = scene,
        .registers.vfio = card,
        .ring = ring_of(scene, DOORBELL),
    };
}

static void check_edu(sp_vfio *card, enum scene scene, const char *address, sp_pci_interrupt kind, const char *name) {
    sp_vfio *edu = open_device(address);
    uint32_t status;
    OK(sp_vfio_read(edu, 0, EDU_STATUS, &status));
    CHECK((status & 0x80) == 0);
    sp_device_window window = in_bar(card, scene);
    window.pci_interrupt = kind, window.vector = 0;
    window.ring_registers = window.registers, window.registers.vfio = edu;
    window.enable = (sp_accesses){ENABLE, 1}, window.clear = (sp_accesses){CLEAR, 2};
    check_doorbell(&window, name);
    OK(sp_vfio_write(edu, 0, EDU_STATUS, 0));
    OK(sp_vfio_read(edu, 0, EDU_STATUS, &status));
    CHECK((status & 0x80) == 0);
    OK(sp_vfio_close(edu));
}

static void check_interrupts(void) {
    sp_vfio *card = open_device("00:03.0"), *other;
    CHECK(sp_vfio_open("00:06.0", &other) == SP_SYSTEM && says("bound to vfio-pci"));
    sp_device_window window = in_bar(card, SECOND_VECTOR);
    check_doorbell(&window, "vfio-msix[1]");
    check_edu(card, MSI, "00:04.0", SP_MSI, "vfio-msi[0]");
    check_edu(card, INTX, "00:05.0", SP_INTX, "vfio-intx");

    window = in_bar(card, MAPPED_SEGMENTS);
    CHECK(sp_init_device(NULL, &window, &client) == SP_SYSTEM && says("needs ordinary memory"));
    window.is_ordinary_memory = true;
    check_doorbell(&window, "vfio-msix[6]");
    OK(sp_vfio_close(card));
}

static void poke_in_vain(uint64_t address) {
    printf("this has to fault: %#llx\n", (unsigned long long)(address & ~(PAGE - 1ull)));
    ask((command){.kind = POKE, .number = address});
}

static void check_dma(void) {
    sp_vfio *card = open_device("00:03.0"), *engine = open_device("00:04.0");
    sp_config config = {.budget = sp_io_budget(3, 8 << 10)};
    sp_device_window window = in_bar(card, MSI_X);
    window.dma = engine, window.dma_address_bits = 28;
    CHECK(sp_init_device(&config, &window, &client) == SP_SYSTEM && says("ulimit -l"));
    config.budget = sp_io_budget(2, 8 << 10);
    join(&config, &window);
    OK(sp_vfio_close(card));
    OK(sp_vfio_close(engine));

    unsigned char *source = mmap(NULL, BYTES, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    static unsigned char target[BYTES], data[BYTES];
    sp_exposure from, to;
    CHECK(source != MAP_FAILED);
    OK(sp_expose(client, source, BYTES, false, &from));
    OK(sp_expose(client, target, BYTES, true, &to));
    // The copy's first piece uses this pin, which is older than the first write to its page.
    ask((command){.kind = PIN, .to = sp_slice(from.remote, 0, PAGE)});
    for (size_t at = 0; at < BYTES; at++) source[at] = data[at] = 1 + at % 251;
    ask((command){.kind = COPY, .from = from.remote, .to = to.remote});

    uint64_t old = ask((command){.kind = PIN, .to = sp_slice(to.remote, 0, 4)});
    OK(sp_withdraw(cx, &to));
    poke_in_vain(old);
    poke_in_vain(ask((command){.kind = PIN, .to = sp_slice(from.remote, 0, 4)}));
    OK(sp_withdraw(cx, &from));
    CHECK(memcmp(target, data, BYTES) == 0 && memcmp(source, data, BYTES) == 0);
    printf("in C, DMA copied %d bytes rightly\n", BYTES);
    leave();
}

static void check_uio(const char *device) {
    char memory[100], mailbox[100], ring[100];
    snprintf(memory, sizeof memory, "%s:window", device);
    snprintf(mailbox, sizeof mailbox, "%s:mailbox", device);
    snprintf(ring, sizeof ring, "%s:1", device);
    sp_device_window window = {
        .memory.path = memory,
        .uio_path = device,
        .registers.path = mailbox,
        .enable = {ENABLE, 1},
        .clear = {CLEAR, 2},
        .ring_registers.path = ring,
        .ring = ring_of(UIO_PLATFORM, 0),
    };
    check_doorbell(&window, "board");
}

int main(int count, char **arguments) {
    CHECK(count >= 2 && geteuid() != 0);
    // Without a patience, only an interrupt ends a sleep.
    setenv("STANDPIPE_PATIENCE", "none", 1);
    if (strcmp(arguments[1], "vfio") == 0) {
        check_interrupts();
    } else if (strcmp(arguments[1], "dma") == 0) {
        check_dma();
    } else {
        CHECK(count == 3 && strcmp(arguments[1], "uio-platform") == 0);
        check_uio(arguments[2]);
    }
    return 0;
}
