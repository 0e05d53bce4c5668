// The functions and hooks that the library asks of firmware.
#include "port.h"

#define NANOSECONDS_PER_TICK (1000000000 / configTICK_RATE_HZ)

TaskHandle_t context_tasks[TASKS];
volatile uint32_t interrupt_wakes[TASKS];

// The interrupt forms work in a task too, and mask every interrupt that may call the kernel.
uint32_t sp_port_enter_critical(void) { return taskENTER_CRITICAL_FROM_ISR(); }

void sp_port_leave_critical(uint32_t state) { taskEXIT_CRITICAL_FROM_ISR(state); }

// The tick count wraps, and this must not.
uint64_t sp_port_now(void) {
    static uint64_t ticks;
    uint32_t state = sp_port_enter_critical();
    uint64_t now = ticks += (TickType_t)(xTaskGetTickCountFromISR() - (TickType_t)ticks);
    sp_port_leave_critical(state);
    return now * NANOSECONDS_PER_TICK;
}

void sp_port_log(const char *line) { board_print("warning", line); }

void sp_port_fault(uint8_t status, const char *line) {
    (void)status;
    taskDISABLE_INTERRUPTS();
    board_print("fault", line);
    for (;;) __asm__ volatile("wfi");
}

static void ring(void *user) {
    (void)user;
    board_ring();
}

static void block_task(void *user, size_t context, uint64_t nanoseconds) {
    (void)user, (void)context;
    uint64_t ticks = nanoseconds / NANOSECONDS_PER_TICK + 1;
    ulTaskNotifyTake(pdTRUE, ticks < portMAX_DELAY ? (TickType_t)ticks : portMAX_DELAY);
}

static void notify_task(void *user, size_t context) {
    (void)user;
    if (!xPortIsInsideInterrupt()) {
        xTaskNotifyGive(context_tasks[context]);
        return;
    }
    BaseType_t outranks_current = pdFALSE;
    interrupt_wakes[context]++;
    vTaskNotifyGiveFromISR(context_tasks[context], &outranks_current);
    portYIELD_FROM_ISR(outranks_current);
}

static void give_way(void *user) {
    (void)user;
    taskYIELD();
}

const sp_window_hooks WINDOW_HOOKS = {
    .ring = ring,
    .sleep = block_task,
    .wake = notify_task,
    .give_way = give_way,
};

void vApplicationIdleHook(void) { __asm__ volatile("wfi"); }

void vApplicationStackOverflowHook(TaskHandle_t task, char *name) {
    (void)task;
    board_fail("a stack overflowed", name);
}
