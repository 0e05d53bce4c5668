// Start-up, the vector table and the devices.
#include "board.h"

#include <stdint.h>

#define REGISTER(address) (*(volatile uint32_t *)(address))
#define UART_DATA REGISTER(0x40004000)
#define UART_STATE REGISTER(0x40004004)
#define UART_CONTROL REGISTER(0x40004008)
#define UART_CLEAR REGISTER(0x4000400C)
#define UART_DIVIDER REGISTER(0x40004010)
#define NVIC_ENABLE REGISTER(0xE000E100)
#define NVIC_PRIORITIES REGISTER(0xE000E400)
#define COPROCESSOR_ACCESS REGISTER(0xE000ED88)

enum { TRANSMIT = 1, RECEIVE = 2, RECEIVE_INTERRUPT = 8, LEAST_DIVIDER = 16, FULL_FPU = 0xF << 20 };
enum { SYS_OPEN = 0x01, SYS_WRITE = 0x05, SYS_EXIT = 0x18, FOR_WRITING = 4, RUN_TIME_ERROR = 0x20023 };

extern uint32_t bss_start[], bss_end[], stack_top[];
int main(void);
void vPortSVCHandler(void), xPortPendSVHandler(void), xPortSysTickHandler(void);

static uintptr_t standard_output;
static void (*volatile on_doorbell)(void);

static uintptr_t semihost(uintptr_t call, const void *argument) {
    register uintptr_t r0 __asm__("r0") = call;
    register const void *r1 __asm__("r1") = argument;
    __asm__ volatile("bkpt 0xAB" : "+r"(r0) : "r"(r1) : "memory");
    return r0;
}

// One write, so that tasks' lines do not mix.
void board_print(const char *label, const char *text) {
    char line[256];
    uintptr_t len = 0;
    const char *parts[] = {label, ": ", text};
    for (int at = 0; at < 3; at++) {
        for (const char *next = parts[at]; *next && len < sizeof line - 1;) line[len++] = *next++;
    }
    line[len++] = '\n';
    semihost(SYS_WRITE, (uintptr_t[]){standard_output, (uintptr_t)line, len});
}

void board_fail(const char *label, const char *text) {
    board_print(label, text);
    for (;;) semihost(SYS_EXIT, (void *)RUN_TIME_ERROR);
}

void board_enable_doorbell(void (*on_ring)(void)) {
    on_doorbell = on_ring;
    UART_DIVIDER = LEAST_DIVIDER;
    UART_CONTROL = TRANSMIT | RECEIVE | RECEIVE_INTERRUPT;
    NVIC_PRIORITIES = DOORBELL_PRIORITY;
    NVIC_ENABLE = 1;
}

void board_ring(void) {
    // A full transmitter is a ring that is still pending.
    if (!(UART_STATE & TRANSMIT)) UART_DATA = 1;
}

static void uart_interrupt(void) {
    UART_CLEAR = RECEIVE;
    while (UART_STATE & RECEIVE) (void)UART_DATA;
    on_doorbell();
}

static void unexpected(void) { board_fail("the processor", "a fault"); }

// The emulator has loaded the data in place.
void reset(void) {
    COPROCESSOR_ACCESS |= FULL_FPU;
    __asm__ volatile("dsb\n isb" : : : "memory");
    for (volatile uint32_t *word = bss_start; word < bss_end; word++) *word = 0;
    standard_output = semihost(SYS_OPEN, (uintptr_t[]){(uintptr_t)":tt", FOR_WRITING, 3});
    main();
}

__attribute__((section(".vectors"), used)) static const struct {
    uint32_t *stack;
    void (*handlers[16])(void);
} vectors = {
    stack_top,
    {reset, unexpected, unexpected, [10] = vPortSVCHandler, [13] = xPortPendSVHandler,
     xPortSysTickHandler, uart_interrupt},
};
