// On a Cortex-M3: the header's constant sizes, a crash record, and the library beside another one in Rust.
#include "../../../firmware/size/c/board.h"
#include "../sizes.h"

enum { SYS_OPEN = 0x01, SYS_WRITE = 0x05, FOR_WRITING = 4 };

// In `neighbour/lib.rs`.
uint32_t neighbour_sections(void);
uint8_t neighbour_digit(size_t index);

static uint32_t own_sections;

static uintptr_t semihost(uintptr_t call, const void *argument) {
    register uintptr_t r0 __asm__("r0") = call;
    register const void *r1 __asm__("r1") = argument;
    __asm__ volatile("bkpt 0xAB" : "+r"(r0) : "r"(r1) : "memory");
    return r0;
}

static void print(const char *text) {
    static uintptr_t output;
    if (!output) output = semihost(SYS_OPEN, (uintptr_t[]){(uintptr_t)":tt", FOR_WRITING, 3});
    uintptr_t len = 0;
    while (text[len]) len++;
    semihost(SYS_WRITE, (uintptr_t[]){output, (uintptr_t)text, len});
}

static void print_number(size_t number, const char *after) {
    if (number >= 10) print_number(number / 10, "");
    print((char[]){(char)('0' + number % 10), 0}), print(after);
}

static _Noreturn void end(const char *outcome) {
    print(outcome), print("\nthe end\n");
    for (;;) __asm__ volatile("wfi");
}

uint64_t sp_port_now(void) { return 0; }

uint32_t sp_port_enter_critical(void) { return own_sections++; }

void sp_port_leave_critical(uint32_t state) { (void)state; }

void sp_port_log(const char *line) { end(line); }

void sp_port_fault(uint8_t status, const char *line) {
    (void)status;
    end(line);
}

// The neighbour's panic handler calls it.
void neighbour_panicked(void) { end("passed"); }

// A constant is enough, and not wild. A pinner's is the loosest, as it cannot tell the amounts apart.
static void hold(const char *name, unsigned mix, size_t constant, size_t real) {
    if (constant >= real && constant <= 4 * real) return;
    print(name), print(" is "), print_number(constant, " for mix ");
    print_number(mix, ", which takes "), print_number(real, "");
    end("");
}

void run(void *memory) {
    if (!each_size(hold)) end("a set-up was refused, or SP_WINDOW_BYTES is wrong");

    static char storage[SP_MESSAGES_BYTES(1, 8, 0, 256, 8)];
    static sp_window_setup setup = {.len = BOARD_WINDOW_BYTES};
    sp_window *window;
    setup.memory = memory;
    if (sp_window_open_with(&setup, NULL, 0, storage, sizeof storage, &window)) end("the window did not open");
    static sp_log log;
    if (sp_window_attach_log(window, &log, 64, 64) || sp_log_crash(&log, "oh", &(sp_register){"pc", 0xabc}, 1)) end("no log");
    const char *record = (const char *)memory + SP_WINDOW_BYTES(1, 8, 0, 256) + 64 + 20, *expected = "oh pc=0x00000abc";
    while (*expected) if (*record++ != *expected++) end("the crash record is wrong");
    uint32_t sections = own_sections;
    if (sections == 0 || neighbour_sections() != 1 || own_sections != sections) end("the critical sections are mixed");
    if (neighbour_digit(7) != '7') end("the neighbour's digit is wrong");
    neighbour_digit(10);
    end("the neighbour did not panic");
}
