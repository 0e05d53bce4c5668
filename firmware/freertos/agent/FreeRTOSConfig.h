// The kernel's settings. Everything is static, so it has no heap.
#ifndef FREERTOS_CONFIG_H
#define FREERTOS_CONFIG_H

#include "board.h"

#define configCPU_CLOCK_HZ 25000000
#define configTICK_RATE_HZ 1000
#define configTICK_TYPE_WIDTH_IN_BITS TICK_TYPE_WIDTH_32_BITS
#define configUSE_PREEMPTION 1
#define configMAX_PRIORITIES 4
#define configMINIMAL_STACK_SIZE 256
#define configSUPPORT_STATIC_ALLOCATION 1
#define configSUPPORT_DYNAMIC_ALLOCATION 0
#define configKERNEL_PROVIDED_STATIC_MEMORY 1
#define configUSE_IDLE_HOOK 1
#define configUSE_TICK_HOOK 0
#define configCHECK_FOR_STACK_OVERFLOW 2
#define configMAX_SYSCALL_INTERRUPT_PRIORITY DOORBELL_PRIORITY
#define INCLUDE_vTaskDelay 1
#define INCLUDE_vTaskSuspend 1
#define configASSERT(holds) ((holds) ? (void)0 : board_fail("the kernel's assertion", #holds))

#endif
