//! What only a simulator can arrange: faults, stalls and exact orders, over many seeds.

mod abandoned;
mod atomics;
mod back_pressure;
mod campaign;
mod cards;
mod cells;
mod death;
mod flushes;
mod frames;
mod lane_pool;
mod million;
mod restart;
mod scale;
mod shapes;
mod simulator;
mod team_faults;
mod teams;
mod timeouts;
