// Standpipe on FreeRTOS: a context sleeps on its task's notification.
#ifndef PORT_H
#define PORT_H

#include <FreeRTOS.h>
#include <task.h>

#include "../protocol.h"

// Indexed by context. A task is entered here before it uses its context.
extern TaskHandle_t context_tasks[TASKS];
extern volatile uint32_t interrupt_wakes[TASKS];
extern const sp_window_hooks WINDOW_HOOKS;

#endif
