// The board: QEMU's MPS2 AN385, a Cortex-M3. Each byte on UART 0 is a ring of the doorbell.
#include "board.h"

#define WINDOW ((void *)0x21000000)

#define REGISTER(address) (*(volatile uint32_t *)(address))
#define UART_DATA REGISTER(0x40004000)
#define UART_CONTROL REGISTER(0x40004008)
#define UART_CLEAR REGISTER(0x4000400C)
#define UART_DIVIDER REGISTER(0x40004010)
#define SYSTICK_CONTROL REGISTER(0xE000E010)
#define SYSTICK_RELOAD REGISTER(0xE000E014)
#define NVIC_ENABLE REGISTER(0xE000E100)

enum { TRANSMIT = 1, RECEIVE = 2, RECEIVE_INTERRUPT = 8, LEAST_DIVIDER = 16, DOORBELL_IRQ = 0 };
enum { COUNT_CORE_CLOCK = 5, HERTZ = 25000000 };

// From `mps2.ld`.
extern uint32_t data_start[], data_end[], data_image[], bss_end[], stack_top[];

static volatile bool has_rung;

static void ring(void *user) {
    (void)user;
    UART_DATA = 1;
}

static void sleep(void *user, uint64_t nanoseconds) {
    (void)user, (void)nanoseconds;
    // With interrupts masked, a ring after the look at the flag stays pending, and ends `wfi`.
    __asm__ volatile("cpsid i" : : : "memory");
    if (!has_rung) __asm__ volatile("wfi");
    __asm__ volatile("cpsie i\n isb" : : : "memory");
    has_rung = false;
}

static void on_doorbell(void) {
    UART_CLEAR = RECEIVE;
    (void)UART_DATA;
    has_rung = true;
}

// The core has pushed r0 to r3, r12, lr and pc.
__attribute__((used)) static void record_fault(const uint32_t *pushed) {
    crash("HardFault", (sp_register[]){{"pc", pushed[6]}, {"lr", pushed[5]}}, 2);
}

__attribute__((naked)) static void on_fault(void) { __asm__("mov r0, sp\n b record_fault"); }

void board_halt(void) {
    for (;;) __asm__ volatile("wfi");
}

void reset(void) {
    const uint32_t *from = data_image;
    for (volatile uint32_t *word = data_start; word < bss_end; word++) *word = word < data_end ? *from++ : 0;
    UART_DIVIDER = LEAST_DIVIDER;
    UART_CONTROL = TRANSMIT | RECEIVE | RECEIVE_INTERRUPT;
    NVIC_ENABLE = 1 << DOORBELL_IRQ;
    // QEMU 7.2 can overlook a byte for the UART until a timer of any kind expires.
    SYSTICK_RELOAD = HERTZ / 100;
    SYSTICK_CONTROL = COUNT_CORE_CLOCK;
    // A core that caches the window also needs `clean` and `invalidate`.
    run_agent(WINDOW, (sp_agent_hooks){.ring = ring, .sleep = sleep});
    board_halt();
}

__attribute__((section(".vectors"), used)) static const struct {
    uint32_t *stack;
    void (*exceptions[15])(void);
    void (*interrupts[DOORBELL_IRQ + 1])(void);
} vectors = {stack_top, {reset, on_fault, on_fault}, {[DOORBELL_IRQ] = on_doorbell}};
