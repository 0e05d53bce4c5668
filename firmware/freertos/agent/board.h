// QEMU's MPS2 AN386, a Cortex-M4F. The doorbell is UART 0, and text leaves by semihosting.
#ifndef BOARD_H
#define BOARD_H

#define SHARED_MEMORY ((void *)0x21000000)
#define DOORBELL_PRIORITY 0xA0

// The function runs in the doorbell's interrupt.
void board_enable_doorbell(void (*on_ring)(void));
void board_ring(void);
void board_print(const char *label, const char *text);
// Prints, and ends the emulator with an error.
_Noreturn void board_fail(const char *label, const char *text);

#endif
