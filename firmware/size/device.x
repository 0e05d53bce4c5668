/* The images take no interrupts, so there are no default handlers to name. */
