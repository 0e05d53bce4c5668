/* `board/mps2.rs` has the table of interrupts, so there are no default handlers to name. */
