// The MPS2 AN385, as in `src/board/mps2.rs`, with its start-up code.
#include <stdbool.h>

#include "board.h"

#define REGISTER(address) (*(volatile uint32_t *)(address))
#define UART_DATA REGISTER(0x40004000)
#define UART_CONTROL REGISTER(0x40004008)
#define UART_CLEAR REGISTER(0x4000400C)
#define UART_DIVIDER REGISTER(0x40004010)
#define CENTISECONDS REGISTER(0x40028014)
#define SYSTICK_CONTROL REGISTER(0xE000E010)
#define SYSTICK_RELOAD REGISTER(0xE000E014)
#define NVIC_ENABLE REGISTER(0xE000E100)
#define CACHE_INVALIDATE REGISTER(0xE000EF5C)
#define CACHE_CLEAN REGISTER(0xE000EF68)

enum { TRANSMIT = 1, RECEIVE = 2, RECEIVE_INTERRUPT = 8, LEAST_DIVIDER = 16 };
enum { COUNT_CORE_CLOCK = 5, TICK_INTERRUPT = 2, HERTZ = 25000000, CACHE_LINE = 32 };

extern uint32_t data_start[], data_end[], data_image[], bss_end[], stack_top[];

static volatile bool was_interrupted;

void board_start_ticks(void) {
    SYSTICK_RELOAD = HERTZ / 2;
    SYSTICK_CONTROL = COUNT_CORE_CLOCK | TICK_INTERRUPT;
}

void board_ring(void *user) {
    (void)user;
    UART_DATA = 1;
}

void board_sleep(void *user, uint64_t nanoseconds) {
    (void)user, (void)nanoseconds;
    __asm__ volatile("cpsid i" : : : "memory");
    if (!was_interrupted) __asm__ volatile("wfi");
    __asm__ volatile("cpsie i\n isb" : : : "memory");
    was_interrupted = false;
}

uint64_t board_now(void *user) {
    (void)user;
    return (uint64_t)CENTISECONDS * 10000000;
}

void board_clean(void *user, const void *start, size_t len) {
    (void)user;
    for (uintptr_t at = (uintptr_t)start; at < (uintptr_t)start + len; at += CACHE_LINE) CACHE_CLEAN = at;
}

void board_invalidate(void *user, const void *start, size_t len) {
    (void)user;
    for (uintptr_t at = (uintptr_t)start; at < (uintptr_t)start + len; at += CACHE_LINE) CACHE_INVALIDATE = at;
}

// The doorbell's handler, and the timer's.
static void interrupt(void) {
    UART_CLEAR = RECEIVE;
    (void)UART_DATA;
    was_interrupted = true;
}

static void halt(void) {
    for (;;) {}
}

void reset(void) {
    const uint32_t *from = data_image;
    for (volatile uint32_t *word = data_start; word < bss_end; word++) *word = word < data_end ? *from++ : 0;
    UART_DIVIDER = LEAST_DIVIDER;
    UART_CONTROL = TRANSMIT | RECEIVE | RECEIVE_INTERRUPT;
    NVIC_ENABLE = 1;
    // QEMU 7.2 can overlook a byte for the UART until a timer of any kind expires.
    SYSTICK_RELOAD = HERTZ / 100;
    SYSTICK_CONTROL = COUNT_CORE_CLOCK;
    run((void *)0x21400000);
    halt();
}

__attribute__((section(".vectors"), used)) static const struct {
    uint32_t *stack;
    void (*handlers[16])(void);
} vectors = {stack_top, {reset, halt, halt, [14] = interrupt, interrupt}};
